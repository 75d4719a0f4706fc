"""What each method tends to with more clusters."""
