"""Estimators: pure functions from a problem to a way of shrinking its estimate."""
