"""Fitters that are not ours: a Python function, and lme4 in R."""
