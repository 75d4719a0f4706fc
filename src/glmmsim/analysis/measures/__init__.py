"""The figures of a simulation, each with its Monte Carlo error."""
