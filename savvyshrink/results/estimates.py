"""The coefficient table as numbers, and which columns and terms a summary or plot shows."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from savvyshrink.data import Dataset
from savvyshrink.linalg.matrices import Array
from savvyshrink.lookup import find_term, named_columns
from savvyshrink.terms import Term

# A term with more columns than this takes one line, unless it is asked for by name. A spline's
# coefficients say less than a factor's.
MOST_COLUMNS, MOST_SPLINE_COLUMNS = 20, 9


def choose(dataset: Dataset, wanted: Any = None) -> tuple[Array, list[Term]]:
    """The columns to list, in order, and the terms that take one line each."""
    terms = [term for term in dataset.terms if not term.absorbed]
    listed: list[Sequence[int]]
    if wanted is None:
        listed = [term.columns for term in terms if not is_large(term)]
        folded = [term for term in terms if is_large(term)]
    else:
        is_list = isinstance(wanted, Iterable) and not isinstance(wanted, str)
        listed, folded = [_columns(dataset, name) for name in (wanted if is_list else [wanted])], []
        if not listed:
            raise ValueError("terms is empty. Name at least one, or leave it out.")
    return pd.unique(np.array([at for columns in listed for at in columns], dtype=int)), folded


def is_large(term: Term) -> bool:
    is_spline = any(margin.kind == "smooth" for margin in term.margins)
    return len(term.columns) > (MOST_SPLINE_COLUMNS if is_spline else MOST_COLUMNS)


def _columns(dataset: Dataset, name: str) -> Sequence[int]:
    term = find_term(name, dataset.terms)
    if term is not None and term.absorbed:
        raise ValueError(f"{name!r} is absorbed, so has no coefficients. Use effects({name!r}).")
    if term is not None:
        return term.columns
    return named_columns([name], dataset.names, dataset.terms, "terms")


def exponentiate(frame: pd.DataFrame, estimate: str) -> pd.DataFrame:
    """Ratios in place of differences, with the delta method's error for the column `estimate`."""
    with np.errstate(over="ignore", invalid="ignore"):
        ratios = {name: np.exp(frame[name]) for name in (estimate, "unshrunk", "lower", "upper")}
        return frame.assign(**ratios, std_err=frame["std_err"] * ratios[estimate])
