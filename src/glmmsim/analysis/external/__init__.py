"""Estimates from other software."""
