"""A formula's design matrix, expanded a block at a time from codes and numbers."""

import math

import numpy as np

from savvyshrink.formula.coding import Subterm
from savvyshrink.formula.layout import Layout
from savvyshrink.linalg.matrices import Array, BlockMatrix, Patterns, Split
from savvyshrink.rows.table import block_rows

# A subterm with fewer dummies than this is quicker dense, unless it can share patterns.
MIN_SPLIT_DUMMIES = 20
# Factors share patterns, one for each combination of their levels, if these are this few, and
# if there are enough dummies and rows for that to pay.
MAX_PATTERNS, MIN_SHARED_DUMMIES, MIN_SHARED_ROWS = 4096, 8, 20_000


class FormulaMatrix:
    """The design for `n_rows` rows, given the level codes or the numbers of each factor."""

    def __init__(self, layout: Layout, values: dict[str, Array], n_rows: int) -> None:
        self.values = values
        placed = [each for each in layout.subterms if each.columns]
        self.shape = (n_rows, layout.width)
        shared = _sharing_patterns(placed) if n_rows >= MIN_SHARED_ROWS else []
        self._sparse = shared or [p for p in placed if _dummies(p) >= MIN_SPLIT_DUMMIES]
        self._dense = [p for p in placed if not any(p is each for each in self._sparse)]
        self._dense_columns = np.array([j for each in self._dense for j in each.columns], dtype=int)
        self._levels = _level_counts(shared)
        self._shared: Patterns | None = None
        if shared:
            every = np.indices(tuple(self._levels.values())).reshape(len(self._levels), -1)
            self._shared = self._patterns(
                dict(zip(self._levels, every, strict=True)), every.shape[1]
            )

    @property
    def block_rows(self) -> int:
        if not self._sparse:
            return block_rows(self.shape[1])
        entries = sum(len(each.columns) // _dummies(each) for each in self._sparse)
        cells = len(self._dense_columns) + 2 * entries
        return block_rows(cells)

    def block(self, rows: slice) -> BlockMatrix:
        values = {factor: column[rows] for factor, column in self.values.items()}
        n = len(range(self.shape[0])[rows])
        # Built transposed, so that each column is filled in one contiguous run.
        dense = np.empty((len(self._dense_columns), n))
        start = 0
        for each in self._dense:
            dense[start : start + len(each.columns)] = each.dense(values)
            start += len(each.columns)
        if not self._sparse:
            return dense.T
        codes = np.zeros(n, dtype=np.int32) if self._shared else np.arange(n, dtype=np.int32)
        for factor, count in self._levels.items():
            codes *= count
            codes += values[factor]
        patterns = self._shared or self._patterns(values, n)
        return Split(dense.T, self._dense_columns, patterns, codes, np.ones(n))

    def _patterns(self, values: dict[str, Array], n: int) -> Patterns:
        slots = [slot for each in self._sparse for slot in zip(*each.entries(values), strict=True)]
        columns, entries = np.empty((n, len(slots)), np.int32), np.empty((n, len(slots)))
        for j, slot in enumerate(slots):
            columns[:, j], entries[:, j] = slot
        return Patterns(columns, entries, self.shape[1])


def _dummies(subterm: Subterm) -> int:
    """Among how many columns each row's entry picks one."""
    return math.prod(coding.width for coding in subterm.codings if coding.is_one_hot)


def _level_counts(placed: list[Subterm]) -> dict[str, int]:
    codings = (coding for each in placed for coding in each.codings)
    return {
        coding.factor: len(coding.contrast) for coding in codings if coding.contrast is not None
    }


def _sharing_patterns(placed: list[Subterm]) -> list[Subterm]:
    """The subterms of plain dummies that fit in one table of patterns, if all the wide ones do."""
    chosen: list[Subterm] = []
    for each in sorted(placed, key=lambda each: -_dummies(each)):
        is_plain = each.codings and all(coding.is_one_hot for coding in each.codings)
        if is_plain and math.prod(_level_counts([*chosen, each]).values()) <= MAX_PATTERNS:
            chosen.append(each)
        elif _dummies(each) >= MIN_SPLIT_DUMMIES:
            return []
    return chosen if sum(len(each.columns) for each in chosen) >= MIN_SHARED_DUMMIES else []
