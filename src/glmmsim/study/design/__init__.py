"""The rows of a data set and their variables, before any response."""
