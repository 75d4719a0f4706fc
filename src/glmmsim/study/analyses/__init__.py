"""A study's methods, and what each reports of a fit."""
