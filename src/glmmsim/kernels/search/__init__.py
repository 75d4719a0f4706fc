"""The optimiser, its penalties, and the moments that it starts from."""
