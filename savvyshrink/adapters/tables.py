"""A SURE row for regression tables, whichever package lays them out."""

from typing import Any

from savvyshrink.results.base import ShrinkageResults


def sure(results: Any, loss: Any = "coef", float_format: str = "%.4f") -> str:
    """The table cell that holds a fit's SURE.

    Parameters
    ----------
    results : any fitted model
        Another package's results get an empty cell, so that they can share the table.
    loss : "coef", "prediction" or matrix
        As for `ShrinkageResults.risk`.
    float_format : str
    """
    if not isinstance(results, ShrinkageResults):
        return ""
    return float_format % results.risk(loss).sure
