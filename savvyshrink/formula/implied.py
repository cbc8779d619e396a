"""The lower-order terms that absorbed effects imply.

An absorbed factor *fixes* any factor that is constant within each of its levels, as a state fixes
``C(state)`` and its region. Its effects then span every product of those factors.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from savvyshrink.data.columns import Labels, Values, as_labels
from savvyshrink.data.levels import joined, positions
from savvyshrink.formula.expressions import ROUNDING
from savvyshrink.formula.syntax import Factors
from savvyshrink.linalg.matrices import Array


@dataclass(frozen=True, eq=False)
class Fixed:
    """The one value that a factor has in each of these `levels`: an index of labels, or numbers."""

    levels: pd.Index
    values: Any

    def at(self, levels: pd.Index, own_levels: pd.Index | None) -> Array:
        """Its codes among its `own_levels`, or its numbers, for the absorbed levels in order."""
        values = self.values if own_levels is None else positions(own_levels, self.values)
        return values[positions(self.levels, levels)]


def find_fixed(absorbed: Values, values: Values) -> Fixed | None:
    """The factor's value in each absorbed level, unless it varies within one beyond rounding."""
    groups = as_labels(absorbed)
    some_row = np.full(len(groups.levels), -1)
    some_row[groups.codes] = np.arange(len(groups))
    numbers = values.codes if isinstance(values, Labels) else values
    for column in numbers.reshape(len(numbers), -1).T:
        gaps = np.subtract(column, column[some_row].take(groups.codes), dtype=np.float64)
        if np.abs(gaps).max() > ROUNDING * np.abs(column).max():
            return None
    used = np.flatnonzero(some_row >= 0)
    kept = numbers[some_row[used]]
    each = values.levels[kept] if isinstance(values, Labels) else kept.astype(np.float64)
    return Fixed(groups.levels[used], each)


def still_fixed(first: dict[str, Fixed], second: dict[str, Fixed]) -> dict[str, Fixed]:
    """The factors that are fixed in the rows of both parts, and at the same values."""

    def merge(a: Fixed, b: Fixed) -> Fixed | None:
        pair = a.values, b.values
        values = joined(*pair) if isinstance(a.values, pd.Index) else np.concatenate(pair)
        return find_fixed(joined(a.levels, b.levels), values)

    both = (name for name in first if name in second)
    return {name: each for name in both if (each := merge(first[name], second[name]))}


def implied_terms(
    terms: tuple[Factors, ...], found: dict[str, dict[str, Fixed]], levels: dict[str, pd.Index]
) -> tuple[tuple[Factors, ...], dict[str, dict[str, Array]]]:
    """The lower-order products that are not written, and whose factors one absorbed factor fixes.

    With them come those factors' codes or numbers, in each level of each factor that fixes them.
    """
    written, implied = set(map(frozenset, terms)), {}
    fixed: dict[str, dict[str, Array]] = {}
    for absorbed, fixes in found.items():
        used: Factors = ()
        for term in terms:
            for product in _products([name for name in term if name in fixes]):
                if frozenset(product) not in written:
                    implied[frozenset(product)] = product
                    used += product
        if used:
            at = levels[absorbed]
            fixed[absorbed] = {
                name: fixes[name].at(at, levels.get(name)) for name in dict.fromkeys(used)
            }
    return tuple(implied.values()), fixed


def _products(names: list[str]) -> Iterator[Factors]:
    for count in range(1, len(names) + 1):
        yield from itertools.combinations(names, count)
