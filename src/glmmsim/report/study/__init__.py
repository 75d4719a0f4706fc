"""What the report of a study shows."""
