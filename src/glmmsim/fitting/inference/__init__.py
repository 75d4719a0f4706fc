"""Intervals, tests and their degrees of freedom."""
