"""Data sets as the objectives read them."""
