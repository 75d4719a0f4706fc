"""Each family's density, and the loop that reads it."""
