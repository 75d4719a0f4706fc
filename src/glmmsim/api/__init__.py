"""The objects that users hold. Each hands its work to a lower layer."""
