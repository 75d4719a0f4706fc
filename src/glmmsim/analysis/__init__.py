"""Stored records to tables. Nothing here fits a model."""
