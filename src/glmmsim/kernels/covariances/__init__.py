"""Maps from a structured covariance's own parameters to Λ."""
