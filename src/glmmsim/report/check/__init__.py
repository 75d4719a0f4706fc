"""A check of one fit, for the terminal, as a page and as files."""
