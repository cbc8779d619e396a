"""From formulas, frames and arrays to blocks of clean rows, and back to labels."""

from savvyshrink.design.dataset import Dataset
from savvyshrink.design.from_arrays import from_arrays, from_names, made_up_names
from savvyshrink.design.from_formula import from_formula
from savvyshrink.design.sides import Sides

__all__ = ["Dataset", "Sides", "from_arrays", "from_formula", "from_names", "made_up_names"]
