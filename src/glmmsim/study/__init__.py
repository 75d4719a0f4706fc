"""The study file, its scenarios, and the data that they generate."""
