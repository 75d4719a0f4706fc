"""Power, type I error and sample size, by simulating and refitting."""
