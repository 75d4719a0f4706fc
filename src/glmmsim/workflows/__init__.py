"""Simulate and refit: checks, the bootstrap, power and limits."""
