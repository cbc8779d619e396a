"""Rows, reduced to one small summary and then to a factorised least-squares problem."""
