"""The most that a study may ask for. Each lies far above real use."""

MOST_FILE_BYTES = 2_000_000
MOST_DEPTH = 12
MOST_REPLICATES = 1_000_000_000
MOST_SCENARIOS = 5_000
MOST_METHODS = 100
MOST_LEVELS = 10
MOST_VARIABLES = 200
MOST_ESTIMANDS = 200
MOST_ROWS = 10_000_000
MOST_CELLS = 250_000_000
"""Rows times columns, of the variables or of a model matrix."""
MOST_TRIALS = 1_000_000_000
MOST_FAULTS_SHOWN = 40
"""It also bounds the searches for a nearest name, each of which reads all the valid ones."""
