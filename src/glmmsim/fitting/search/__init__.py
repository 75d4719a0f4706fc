"""A likelihood, and the search for its highest maximum."""
