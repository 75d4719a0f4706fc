"""A study's keys: read, checked and expanded into scenarios."""
