"""Risk and covariance of a shrunk estimate."""
