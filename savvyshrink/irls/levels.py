"""What counting the responses in each level of a factor says, with no iteration.

A *cell* is a level of a factor, or a combination of levels in an interaction of factors.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from savvyshrink.families.family import Family
from savvyshrink.irls.steps import Steps
from savvyshrink.linalg.matrices import Array, premultiply
from savvyshrink.rows.table import Block
from savvyshrink.terms import Term

# Counts of rows come out whole to within this, unless a custom contrast cannot mark each cell.
WHOLE = 1e-6


@dataclass(frozen=True)
class Cells:
    """The totals in each cell of a term.

    Attributes
    ----------
    term : Term
    family : Family
    rows, above_low, below_high : ndarray
        The number of rows, and of those whose response is off each unreachable end of its range.
    weight, observed, expected : ndarray
        The sums of the weights, and of the weighted responses and means.
    """

    term: Term
    family: Family
    rows: Array
    above_low: Array
    below_high: Array
    weight: Array
    observed: Array
    expected: Array

    @cached_property
    def occupied(self) -> Array:
        """Whether each cell has rows, and the design can mark it."""
        return (self.rows > 0.5) & (np.abs(self.rows - np.rint(self.rows)) < WHOLE).all()

    @cached_property
    def separated(self) -> Array:
        """Whether every response in each cell is at the same unreachable end."""
        return self.occupied & (np.minimum(self.above_low, self.below_high) < 0.5)

    def means(self, totals: Array, margin: float) -> Array:
        """Totals over weights, kept `margin` inside the range of the response."""
        means = totals / np.where(self.occupied, self.weight, np.inf)
        return np.clip(means, margin, self.family.support.high - margin)


def factor_terms(steps: Steps) -> list[Term]:
    """The terms whose cells can be separated: those made of factors alone."""
    if not steps.family.unreachable:
        return []
    return [
        term
        for term in steps.terms
        if term.margins and all(margin.kind in ("factor", "ordered") for margin in term.margins)
    ]


def count_cells(steps: Steps, params: Array, terms: Sequence[Term]) -> list[Cells]:
    """The cells of each term, in one light pass."""
    if not terms:
        return []
    family = steps.family
    low, high = (end if end in family.unreachable else np.nan for end in (0.0, 1.0))

    def totals(block: Block, _: Array, mu: Array) -> Array:
        y, ones = block.y, np.ones(len(mu))
        weights = ones if block.total_weights is None else block.total_weights
        each = np.array([ones, y != low, y != high, weights, weights * y, weights * mu])
        return premultiply(each, block.x)

    by_column = steps.total(params, totals)
    return [Cells(term, family, *(term.indicators.T @ by_column.T).T) for term in terms]
