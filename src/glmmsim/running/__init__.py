"""The replicate loop, its workers and its store."""
