"""What kernels are made of: compiling, caching, lanes and views. Numba's internals stay here."""
