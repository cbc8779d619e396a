"""Datasets from a response and ready-made columns, or from column names alone."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from savvyshrink.data.array_matrix import ArrayMatrix, from_columns, from_values
from savvyshrink.data.columns import Column, is_a
from savvyshrink.data.dataset import Dataset, NewRows, Sample, Unseen
from savvyshrink.data.extras import Extras
from savvyshrink.data.frame import ModelFrame, require_some_rows
from savvyshrink.data.guard import EditGuard
from savvyshrink.data.levels import examine
from savvyshrink.data.limits import check_magnitude, check_shape
from savvyshrink.data.partitions import InMemory, Parts
from savvyshrink.data.response import Response
from savvyshrink.data.source import Source, is_pandas, is_partitioned, is_table, open_table
from savvyshrink.errors import listing
from savvyshrink.families.support import Support
from savvyshrink.linalg.matrices import Array
from savvyshrink.terms import Term

# The key under which a `Source` holds a bare array.
UNNAMED = "<array>"


@dataclass(frozen=True)
class ArrayDesign:
    """Column names. If they are made up, a new frame that lacks them is read by position."""

    names: tuple[str, ...]
    is_made_up: bool
    formula = None

    @property
    def width(self) -> int:
        return len(self.names)

    def terms(self) -> tuple[Term, ...]:
        return _terms(self.names)

    @property
    def spans(self) -> dict[Any, tuple[float, float, float]]:
        return {}

    def margin_values(self, name: str, data: Any) -> Array:
        return np.asarray(data[name], dtype=np.float64)[:, None]

    def design_info(self) -> None:
        return None

    def open(self, new: Any) -> Source:
        """One dimension makes a column if the model has one, and otherwise a row."""
        if isinstance(new, pd.Series):
            is_column = self.width == 1 and tuple(map(str, new.index)) != self.names
            new = new.to_frame(self.names[0]) if is_column else new.to_frame().T
        if is_table(new):
            return open_table(new)
        is_row = np.ndim(new) < 2 and (self.width > 1 or np.ndim(new) == 0)
        matrix = from_values(np.reshape(new, (1, -1)) if is_row else new)
        return Source({UNNAMED: matrix}, matrix.shape[0])

    def needed(self, columns: Any) -> list[Any]:
        by_name = {str(column): column for column in columns}
        absent = [name for name in self.names if name not in by_name]
        if not absent:
            return [by_name[name] for name in self.names]
        if self.is_made_up or UNNAMED in columns:
            return list(columns)
        raise ValueError(
            f"The new data lacks {absent[0]!r}, which the model uses. Add it as a column, or pass "
            f"an array to match by position. It has {listing(columns)}."
        )

    def apply(self, source: Source, extras: dict[Any, Column], unseen: Unseen) -> NewRows:
        if UNNAMED in source.columns:
            matrix = source.columns[UNNAMED]
        else:
            matrix = from_columns(source, self.needed(source.columns))
        if matrix.shape[1] != self.width:
            raise ValueError(
                f"The model has {self.width} columns, but the new data has {matrix.shape[1]}. "
                "Give the same columns as in the fit, the constant included."
            )
        frame = ModelFrame(source).add(matrix.flaws(self.names) | extras)
        return NewRows(frame, matrix.at(frame.source.positions) if len(frame) else None, {})


@dataclass(frozen=True)
class ArraySpecification:
    """What was passed, which becomes a dataset once it is known which rows to use."""

    matrix: ArrayMatrix
    names: tuple[str, ...] | None
    response: Response
    labelled: bool
    offset_columns: dict[str, str | None]

    def learn(self, frames: Parts) -> Dataset:
        frame = self.response.drop_zero_trials(frames.collect())
        require_some_rows(len(frame), frame.dropped)
        x = self.matrix.at(frame.source.positions)
        frame = replace(frame, guard=EditGuard([x] if x.is_borrowed else []))
        response = self.response.with_levels([examine(frame.columns["y"])])
        names, table = self.names or _made_up_for(x), response.table(x, frame)
        check_magnitude(np.abs(table.y).max(), f"the response {response.name!r}")
        for j in (x.magnitudes.argmax(), np.where(x.magnitudes, x.magnitudes, np.inf).argmin()):
            check_magnitude(x.magnitudes[j], f"column {names[j]!r}")
        return Dataset(
            ArrayDesign(names, self.names is None),
            InMemory(Sample(frame, table)),
            self.labelled,
            response.name,
            response.success,
            frame.dropped,
            self.offset_columns,
            self,
        )


def from_arrays(
    endog: Any,
    exog: Any,
    *,
    support: Support,
    extras: Extras,
    missing: str = "raise",
    add_constant: bool = False,
) -> Dataset:
    """Align a response with the columns of `exog`. With `add_constant`, ones come last."""
    source, matrix, names = _open_exog(exog)
    if add_constant:
        matrix, names = matrix.with_constant(), names and _distinct([*names, "const"])
    check_shape(*matrix.shape)
    endog, response_name = _open_endog(endog)
    if source.index is None and is_pandas(endog) and len(endog) == source.size:
        source = replace(source, index=endog.index)
    labelled = bool(len(source.columns)) or source.index is not None
    y = source.aligned(endog, f"the response {response_name!r}")
    y = y._replace(values=y.values.copy()) if isinstance(y.values, np.ndarray) else y
    flaws = {} if matrix.is_finite else matrix.flaws(names or _made_up_for(matrix))
    frame = ModelFrame.for_fit(source, {"y": y} | extras.read(source) | flaws, missing)
    response = Response(response_name, ("y",), support)
    specification = ArraySpecification(matrix, names, response, labelled, extras.offset_columns())
    return specification.learn(InMemory(frame))


def from_names(names: Sequence[str], *, labelled: bool, response: str = "y") -> Dataset:
    """A dataset with no rows, which can still read new ones."""
    return Dataset(ArrayDesign(_distinct(names), not labelled), None, labelled, response)


def _open_exog(exog: Any) -> tuple[Source, ArrayMatrix, tuple[str, ...] | None]:
    """The rows, their matrix, and its column names if it has any."""
    if type(exog) is not np.ndarray or exog.dtype.names:
        if is_partitioned(exog):
            raise TypeError("Pass a Dask DataFrame to from_formula, or call .compute() on it.")
        if _is_series(exog):
            exog = exog.to_frame(_name(exog, "x1"))
        if is_table(exog):
            source = open_table(exog)
            columns = list(source.columns)
            return source, from_columns(source, columns), _distinct(columns)
    matrix = from_values(exog)
    names = _distinct(exog.design_info.column_names) if hasattr(exog, "design_info") else None
    return Source({}, matrix.shape[0]), matrix, names


def _open_endog(endog: Any) -> tuple[Any, str]:
    """The response, with one column made one-dimensional, and its name."""
    if type(endog) is not np.ndarray and is_table(endog):
        columns = open_table(endog).columns
        name = " + ".join(map(str, columns))
        return columns[next(iter(columns))] if len(list(columns)) == 1 else endog, name
    if _is_series(endog):
        return endog, _name(endog, "y")
    shape = np.shape(endog)
    if not shape:
        raise ValueError(f"The response must have one value per row, not {endog!r}.")
    return np.ravel(endog) if shape[1:] == (1,) else endog, "y"


def _is_series(value: Any) -> bool:
    return isinstance(value, pd.Series) or is_a(value, "polars", "Series")


def _name(series: Any, default: str) -> str:
    return default if series.name in (None, "") else str(series.name)


def _distinct(columns: Sequence[Any]) -> tuple[str, ...]:
    names = tuple(map(str, columns))
    repeated = [name for name, count in Counter(names).items() if count > 1]
    if repeated:
        raise ValueError(f"Several columns are named {listing(repeated)}. Rename all but one.")
    return names


@lru_cache(maxsize=8)
def made_up_names(n_columns: int, constant: int | None) -> tuple[str, ...]:
    """statsmodels' names: const, x1, x2 and so on."""
    names = [f"x{j + 1}" for j in range(n_columns - (constant is not None))]
    if constant is not None:
        names.insert(constant, "const")
    return tuple(names)


def _made_up_for(matrix: ArrayMatrix) -> tuple[str, ...]:
    return made_up_names(matrix.shape[1], matrix.constant_column())


@lru_cache(maxsize=8)
def _terms(names: tuple[str, ...]) -> tuple[Term, ...]:
    return tuple(Term.of_column(name, j, len(names)) for j, name in enumerate(names))
