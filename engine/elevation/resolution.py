"""The cell sizes of the grids on which elevation data is processed."""

CELL_SIZE_M = 0.5

# The ground filter runs on coarse cells, which are this many fine cells wide.
COARSE_FACTOR = 4
COARSE_CELL_SIZE_M = COARSE_FACTOR * CELL_SIZE_M
