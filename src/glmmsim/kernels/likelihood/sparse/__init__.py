"""Any mix of random terms, through one sparse Cholesky factor of all the effects' curvature."""
