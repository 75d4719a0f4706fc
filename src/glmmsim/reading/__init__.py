"""Users' files and frames to validated columns."""
