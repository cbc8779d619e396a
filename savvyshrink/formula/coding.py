"""The columns that one factor brings to a term: its numbers, or a contrast of its levels."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import patsy

from savvyshrink.linalg.matrices import Array


@dataclass(frozen=True, eq=False)
class Coding:
    """How one factor enters one subterm.

    Attributes
    ----------
    factor : str
    width : int
        The number of its columns.
    contrast : ndarray, optional
        None for numbers. For plain dummies, the column that is 1 at each level, or -1 at the
        reference. For any other contrast, its (levels, columns) matrix.
    is_full : bool
        Whether the columns span the constant too, because no earlier subterm does.
    suffixes : tuple of str, optional
        What each column adds to the factor's name. None for numbers, and for plain dummies in
        the levels' order, whose names follow from the levels.
    """

    factor: str
    width: int
    contrast: Array | None = None
    is_full: bool = True
    suffixes: tuple[str, ...] | None = None

    @property
    def is_one_hot(self) -> bool:
        return self.contrast is not None and self.contrast.ndim == 1

    def names(self, levels: pd.Index | None) -> list[str]:
        """The names of the columns, as patsy spells them."""
        if self.suffixes is not None:
            return [self.factor + suffix for suffix in self.suffixes]
        if levels is None or self.contrast is None:
            numbered = [f"{self.factor}[{j}]" for j in range(self.width)]
            return numbered if self.width > 1 else [self.factor]
        start = self.factor + ("[" if self.is_full else "[T.")
        labels = levels[self.contrast >= 0].tolist()
        return [f"{start}{each if isinstance(each, str) else _spell(each)}]" for each in labels]

    def reordered(self, levels: pd.Index, new: pd.Index) -> "Coding":
        """The same columns with the same names, for the `levels` in a `new` order."""
        assert self.contrast is not None
        if new.equals(levels):
            return self
        suffixes = tuple(name.removeprefix(self.factor) for name in self.names(levels))
        return replace(self, contrast=self.contrast[levels.get_indexer(new)], suffixes=suffixes)

    def matrix(self) -> Array:
        """The contrast, written out."""
        assert self.contrast is not None
        if self.is_one_hot:
            return np.equal.outer(self.contrast, np.arange(self.width)).astype(np.float64)
        return self.contrast


@dataclass(frozen=True, eq=False)
class Subterm:
    """A run of a term's columns: each product of one column from each coding, the first fastest."""

    term: tuple[str, ...]
    codings: tuple[Coding, ...]
    start: int

    @cached_property
    def columns(self) -> range:
        return range(self.start, self.start + math.prod(each.width for each in self.codings))

    def dense(self, values: dict[str, Array]) -> Array:
        """Its columns, as (width, n), given each factor's codes or numbers."""
        return _products([_expand(coding, values[coding.factor]) for coding in self.codings])

    def entries(self, values: dict[str, Array]) -> tuple[Array, Array]:
        """The columns that may be nonzero in each row, and what they hold."""
        columns, factors, stride = np.full((1, 1), self.start, dtype=np.int32), [], 1
        for coding in self.codings:
            if coding.contrast is not None and coding.is_one_hot:
                hot = coding.contrast.take(values[coding.factor])[None]
                offsets = np.maximum(hot, 0)
                factors.append(hot >= 0)
            else:
                offsets = np.arange(coding.width, dtype=np.int32)[:, None]
                factors.append(_expand(coding, values[coding.factor]))
            columns = _pairs(np.add, columns, offsets * stride, np.int32)
            stride *= coding.width
        return columns, _products(factors)


def is_treatment(contrast: Any) -> bool:
    """Whether the second argument of ``C()`` asks for plain dummies."""
    return contrast is None or contrast is patsy.Treatment or type(contrast) is patsy.Treatment


def code_levels(factor: str, levels: pd.Index, contrast: Any, is_full: bool) -> Coding:
    """Apply any of the contrasts that ``C()`` takes: a coding scheme, its class, or a matrix."""
    if is_treatment(contrast):
        columns = np.arange(len(levels), dtype=np.int32)
        if not is_full:
            reference = _position(getattr(contrast, "reference", None), levels)
            columns[reference:] -= 1
            columns[reference] = -1
        return Coding(factor, len(levels) - (not is_full), columns, is_full)
    coded = _contrast_matrix(contrast() if callable(contrast) else contrast, levels, is_full)
    matrix, suffixes = coded.matrix.astype(np.float64), tuple(coded.column_suffixes)
    if len(matrix) != len(levels):
        raise ValueError(f"its contrast needs one row for each of {len(levels)} levels")
    return Coding(factor, len(suffixes), matrix, is_full, suffixes)


def _expand(coding: Coding, values: Array) -> Array:
    """One factor's columns, as (width, n)."""
    if coding.contrast is None:
        return np.atleast_2d(values.T)
    if coding.is_one_hot:
        return np.arange(coding.width, dtype=np.int32)[:, None] == coding.contrast.take(values)
    return coding.contrast.T.take(values, axis=1)


def _pairs(operation: np.ufunc, fast: Array, slow: Array, dtype: type) -> Array:
    """Combine every column of one with every column of the other."""
    combined = operation(fast[None], slow[:, None], dtype=dtype)
    return combined.reshape(len(fast) * len(slow), combined.shape[-1])


def _products(factors: list[Array]) -> Array:
    return reduce(partial(_pairs, np.multiply, dtype=np.float64), factors or [np.ones((1, 1))])


def _position(reference: Any, levels: pd.Index) -> int:
    """As in patsy, a reference is a label, or failing that a position."""
    if reference is None:
        return 0
    labels = levels.tolist()
    if reference in labels:
        return labels.index(reference)
    if isinstance(reference, Integral) and -len(labels) <= int(reference) < len(labels):
        return int(reference) % len(labels)
    raise ValueError(f"specified level {reference!r} not found")


def _contrast_matrix(contrast: Any, levels: pd.Index, is_full: bool) -> patsy.ContrastMatrix:
    if isinstance(contrast, patsy.ContrastMatrix):
        return contrast
    if hasattr(contrast, "code_with_intercept"):
        code = contrast.code_with_intercept if is_full else contrast.code_without_intercept
        return code(levels.tolist())
    matrix = np.asarray(contrast, dtype=np.float64)
    return patsy.ContrastMatrix(matrix, [f"[custom{j}]" for j in range(matrix.shape[1])])


def _spell(label: Any) -> str:
    return label.decode(errors="backslashreplace") if isinstance(label, bytes) else repr(label)
