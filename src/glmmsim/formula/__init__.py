"""Text to terms and values, through a closed grammar."""
