"""A run's folder: a manifest, and Parquet chunks that are never changed once written."""
