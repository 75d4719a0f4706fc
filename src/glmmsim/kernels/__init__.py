"""Compiled code: arrays in, arrays and status codes out."""
