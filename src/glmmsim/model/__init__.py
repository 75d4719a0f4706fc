"""Families, a model's parameters, and its validated arrays."""
