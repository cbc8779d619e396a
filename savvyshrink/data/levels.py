"""Learning a factor's levels, from one part or many, and matching labels to them."""

from contextlib import suppress
from dataclasses import dataclass
from threading import Lock
from typing import Any

import numpy as np
import pandas as pd

from savvyshrink.data.columns import Labels, Values, as_labels, code_type
from savvyshrink.errors import listing
from savvyshrink.linalg.matrices import Array

# What pandas calls labels of several types, and those among which there may be text.
MIXED = {"mixed", "mixed-integer"}
WITH_TEXT = MIXED | {"string"}
# pandas hashes an index when it is first searched, and to a second thread it then seems to repeat.
_SEARCHING = Lock()


@dataclass(frozen=True, eq=False)
class LevelCounts:
    """How often each label occurs, and the levels that ``levels=`` or a Categorical declares.

    The `order` is an ordered Categorical's categories, whatever ``levels=`` says.
    """

    labels: pd.Index
    counts: Array
    declared: pd.Index | None = None
    order: pd.Index | None = None

    def __add__(self, other: "LevelCounts") -> "LevelCounts":
        both = joined(self.labels, other.labels)
        counts = np.bincount(both.codes, np.r_[self.counts, other.counts])
        declared = _merge_orders(self.declared, other.declared)
        return LevelCounts(both.levels, counts, declared, _merge_orders(self.order, other.order))

    @property
    def is_boolean(self) -> bool:
        return self.declared is None and self.labels.inferred_type == "boolean"

    def levels(self) -> pd.Index:
        """The labels that occur, in their declared order or else sorted."""
        if self.declared is not None:
            return self.declared[positions(self.labels, self.declared) >= 0]
        return pd.Index([False, True]) if self.is_boolean else _sorted(self.labels)

    def beyond(self, levels: pd.Index) -> pd.Index | None:
        """All the categories, if they are these levels and more."""
        categories = self.declared if self.order is None else self.order
        if categories is None or len(categories) <= len(levels):
            return None
        return categories if (categories.get_indexer(levels) >= 0).all() else None


def examine(values: Any, is_categorical: bool = False, declared: Any = None) -> LevelCounts | int:
    """The levels of labels and booleans, or else the number of columns."""
    is_labels = is_categorical or isinstance(values, Labels)
    if not is_labels and (values.ndim > 1 or values.dtype != bool):
        return values.size // len(values)
    labels = as_labels(values)
    counts = np.bincount(labels.codes)
    used = np.flatnonzero(counts)
    declared = labels.levels if declared is None and labels.declared else declared
    order = labels.levels if labels.ordered else None
    return LevelCounts(labels.levels[used], counts[used], declared, order)


def joined(first: pd.Index, second: pd.Index) -> Labels:
    """The labels of two parts, end to end."""
    if {first.inferred_type, second.inferred_type} == {"boolean", "string"}:
        # A partition of a text column that holds only "True" and "False" passes for booleans.
        first, second = first.astype(str), second.astype(str)
    return Labels(*first.append(second).factorize())


def in_order(levels: pd.Index, order: pd.Index | None) -> pd.Index:
    """The levels in this order, if there is one. Any that it lacks keep their places."""
    if order is None:
        return levels
    ranks, places = positions(order, levels), np.arange(len(levels))
    known = np.flatnonzero(ranks >= 0)
    places[known] = known[ranks[known].argsort()]
    return levels[places]


def as_levels(labels: Any) -> pd.Index:
    """An index of labels, in which a tuple is one label."""
    return pd.Index(labels, tupleize_cols=False)


def encode(values: Values, levels: pd.Index) -> Array:
    """The position of each row's label among `levels`, or -1 if it is not one of them."""
    labels = as_labels(values)
    return positions(levels, labels.levels).astype(code_type(len(levels))).take(labels.codes)


def encode_declared(codes: Array, values: Values, declared: pd.Index) -> Array:
    """Recode each -1 that stands for the category at place p among the `declared` as -2 - p."""
    if codes.min(initial=0) >= 0:
        return codes
    return np.where(codes < 0, -2 - encode(values, declared).astype(np.intp), codes)


def encode_known(values: Values, levels: pd.Index, name: object, way_out: str = "") -> Array:
    """As `encode`, but a label that is not among the levels is an error."""
    codes = encode(values, levels)
    if codes.min(initial=0) < 0:
        labels = as_labels(values[codes < 0])
        raise ValueError(
            f"{name!r} has the level {listing(labels.levels[np.unique(labels.codes)].tolist())}, "
            f"which the model does not know. Its levels are {listing(levels.tolist())}. Recode "
            f"those rows, or leave them out{way_out}."
        )
    return codes


def positions(levels: pd.Index, labels: pd.Index) -> Array:
    """Match labels as Python would, so that True is 1 and an interval is only itself.

    Files and Dask turn labels into text and back. So text also matches a label of another type
    that it spells, or failing that the number that it stands for.
    """
    if levels.nlevels == labels.nlevels > 1:
        parts = zip(levels.levels, labels.levels, labels.codes, strict=True)
        codes = [positions(known, given).take(at) for known, given, at in parts]
        recoded = pd.MultiIndex(levels.levels, codes, verify_integrity=False)
        return np.where(np.min(codes, axis=0) < 0, -1, _search(levels, recoded))
    if levels.dtype == labels.dtype and not isinstance(levels.dtype, np.dtype):
        # This hashes Arrow's text where it lies, and makes no Python objects.
        codes = levels.append(labels).array.factorize()[0][len(levels) :]
        return np.where(codes < len(levels), codes, -1)
    if isinstance(levels, pd.IntervalIndex) and isinstance(labels, pd.IntervalIndex):
        # pandas matches no intervals of times whose units, or types of time zone, differ.
        ends = [pd.MultiIndex.from_arrays([each.left, each.right]) for each in (levels, labels)]
        return np.where(levels.closed == labels.closed, ends[0].get_indexer(ends[1]), -1)
    known, given = (each.astype(int) if each.dtype == bool else each for each in (levels, labels))
    found, types = _search(known, given), {levels.inferred_type, labels.inferred_type}
    for read in (_spelled, _parsed) if len(types) > 1 and types & WITH_TEXT else ():
        if (is_new := found < 0).any():
            # Of "01" and "001", neither is the number 1 more than the other.
            keys = read(levels)
            clear = np.flatnonzero(~keys.duplicated(keep=False))
            found[is_new] = np.append(clear, -1)[keys[clear].get_indexer(read(labels[is_new]))]
    return found


def _search(levels: pd.Index, labels: pd.Index) -> Array:
    with _SEARCHING:
        return levels.get_indexer(labels)


def _spelled(labels: pd.Index) -> pd.Index:
    return labels.to_flat_index().astype(str)


def _parsed(labels: pd.Index) -> pd.Index:
    def number(label: Any) -> Any:
        # Integers first, since a float would round a long id to its neighbour.
        for kind in (int, float) if isinstance(label, str) else ():
            with suppress(ValueError):
                return kind(label)
        return label

    return pd.Index(list(map(number, labels.tolist())), dtype=object, tupleize_cols=False)


def _sorted(labels: pd.Index) -> pd.Index:
    if labels.inferred_type not in MIXED or labels.nlevels > 1:
        return labels[labels.argsort()]
    return as_levels(sorted(labels, key=lambda label: (isinstance(label, str), label)))


def _merge_orders(first: pd.Index | None, second: pd.Index | None) -> pd.Index | None:
    """Partitions that each made their own categories sorted them, as the whole would have."""
    if first is None or second is None or first.equals(second):
        return second if first is None else first
    longer, shorter = sorted((first, second), key=len, reverse=True)
    both = longer.append(shorter).unique()
    return _sorted(both) if all(each.equals(_sorted(each)) for each in (first, second)) else both
