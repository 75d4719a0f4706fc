"""Exact tests of whether a likelihood has a maximum."""
