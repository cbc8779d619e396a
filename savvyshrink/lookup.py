"""From the names that users give to positions among the design's columns."""

import re
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import patsy
from patsy.constraint import linear_constraint

from savvyshrink.errors import listing, unknown
from savvyshrink.linalg.matrices import Array
from savvyshrink.terms import Term


def _squeeze(name: object) -> str:
    return "".join(str(name).split())


def find_term(name: str, terms: Sequence[Term]) -> Term | None:
    """The term with this name, spaces aside, or else the main effect of this variable."""
    named = (term for term in terms if _squeeze(term.name) == _squeeze(name))
    return next(named, None) or next((t for t in terms if t.variables == (name,)), None)


def named_columns(
    given: Any, names: Sequence[str], terms: Sequence[Term], option: str
) -> tuple[int, ...]:
    """The columns of the given terms, factors, column names or positions."""
    columns: set[int] = set()
    for item in given if isinstance(given, Iterable) and not isinstance(given, str) else [given]:
        if isinstance(item, Integral) and not isinstance(item, bool):
            if not -len(names) <= int(item) < len(names):
                raise ValueError(
                    f"{option} has position {item}, but there are {len(names)} columns."
                )
            columns.add(int(item) % len(names))
        elif item in names:
            columns.add(names.index(item))
        elif term := find_term(item, terms):
            columns.update(() if term.absorbed else term.columns)
        elif dummies := _dummies_of(item, names):
            columns.update(dummies)
        else:
            raise ValueError(
                unknown(f"term in {option}:", item, [*(t.name for t in terms), *names])
            )
    return tuple(sorted(columns))


def linear_constraints(given: Any, names: Sequence[str]) -> tuple[Array, Array]:
    """R and q of ``Rβ = q``, from a string such as ``"a = b, c = 0"``, R, or a pair (R, q)."""
    texts = [given] if isinstance(given, str) else given
    used: Sequence[int] = range(len(names))
    if isinstance(texts, list | tuple) and all(isinstance(text, str) for text in texts):
        # patsy compiles a pattern of every name that it is given.
        text = " ".join(texts)
        used = [at for at, name in enumerate(names) if name in text] or [0]
    try:
        constraint = linear_constraint(given, [names[at] for at in used])
    except patsy.PatsyError as error:
        raise ValueError(f"{error}\nThe coefficients are {listing(names)}.") from None
    r = np.zeros((len(constraint.coefs), len(names)))
    r[:, used] = constraint.coefs
    return r, constraint.constants[:, 0]


def _dummies_of(factor: object, names: Sequence[str]) -> list[int]:
    """The columns that patsy would name for a factor's main effect, where only names are known."""
    name = re.escape(str(factor))
    dummy = re.compile(rf"({name}|C\({name}(,[^:]*)?\))\[[^]]*\]")
    return [at for at, column in enumerate(names) if dummy.fullmatch(column)]


def per_column(values: Any, names: Sequence[str], option: str, matrix: bool = False) -> Array:
    """One value, or with `matrix` a row of them, for each column.

    Labelled values are matched by name, and a column that they leave out gets zero.
    """
    if isinstance(values, Mapping):
        values = pd.Series(values, dtype=float)
    if isinstance(values, pd.Series | pd.DataFrame):
        values = values.set_axis(list(map(str, values.index)))
        for name in values.index.difference(list(names)):
            hint = "If this design has no such column, leave it out."
            raise ValueError(f"{unknown(f'column in {option}:', name, names)} {hint}")
        if values.index.has_duplicates:
            raise ValueError(f"{option} names a column twice.")
        values = values.reindex(list(names), fill_value=0.0)
    try:
        array = np.array(values, dtype=float)
    except (TypeError, ValueError):
        raise TypeError(f"{option} must be numbers, such as old.params, not {values!r}.") from None
    array = np.full(len(names), array) if array.ndim == 0 else array
    if len(array) != len(names) or array.ndim > 1 + matrix:
        unit = "row" if matrix else "value"
        raise ValueError(
            f"{option} needs one {unit} for each of the {len(names)} columns, "
            f"but has shape {array.shape}."
        )
    if not np.isfinite(array).all():
        raise ValueError(f"{option} has missing or infinite values.")
    return array


def loss_matrix(loss: Any, names: Sequence[str]) -> Array:
    """A square matrix over the columns, made symmetric, which leaves its loss the same."""
    q = per_column(loss, names, "loss", matrix=True)
    if isinstance(loss, pd.DataFrame):
        q = per_column(pd.DataFrame(q.T, loss.columns), names, "loss", matrix=True)
    if q.shape != (len(names),) * 2:
        raise ValueError(
            f"loss must be 'coef', 'prediction' or a square matrix of size {len(names)}."
        )
    return (q + q.T) / 2
