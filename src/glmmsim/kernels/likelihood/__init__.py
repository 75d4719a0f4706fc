"""One objective for each structure of random effects."""
