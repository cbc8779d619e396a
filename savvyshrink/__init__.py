"""Shrinkage estimators that need no tuning, for linear models and GLMs."""

__version__ = "0.1.0"
