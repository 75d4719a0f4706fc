"""Replicates: from a design and a truth to data sets."""
