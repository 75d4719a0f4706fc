"""Random numbers, and the generator's loops. They share no code with the densities."""
