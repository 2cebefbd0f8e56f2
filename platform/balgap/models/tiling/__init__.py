"""Detection in images of any size, by running a predictor on overlapping tiles. It needs NumPy only."""
