"""Whether there is a maximum, and which parameters the data determine."""
