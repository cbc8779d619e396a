"""Iteratively reweighted least squares, with any estimator at each step."""
