"""Linear algebra: small, on lanes, and sparse."""
