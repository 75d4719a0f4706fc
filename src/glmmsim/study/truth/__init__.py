"""True values, and what they imply for the population."""
