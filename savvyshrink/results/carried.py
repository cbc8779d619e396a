"""Levels that are carried over from a target, in a table of effects."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from savvyshrink.formula.design import FormulaDesign
from savvyshrink.linalg.matrices import Array
from savvyshrink.results.focus import Focus
from savvyshrink.results.mixtures import height_of, mixtures_of, term_cells
from savvyshrink.results.predictor import Predictor, own_cells
from savvyshrink.results.unseen import Spreads
from savvyshrink.terms import Margin, Term


@dataclass(frozen=True)
class Distinct:
    """Which rows of a table have different rows of the design.

    A factor's carried levels all have the same one, with an entry for each of its own levels. To
    write that out for each of them would fill a square matrix.

    Attributes
    ----------
    first : ndarray of int
        One row of the table for each.
    places : ndarray of int, (n,)
        Each row's place among those.
    is_own : ndarray of bool, (n,)
        The rows with no carried level.
    """

    first: Array
    places: Array
    is_own: Array

    @classmethod
    def of(cls, predictor: Predictor, factors: Sequence[Margin], height: int) -> "Distinct":
        """For a table that runs over these factors' levels, and within them over any points."""
        shape = [m.size + predictor.n_carried(m) for m in factors]
        shape.append(height // int(np.prod(shape)))
        codes = np.indices(shape).reshape(len(shape), height)
        sizes = np.array([*(m.size for m in factors), shape[-1]])[:, None]
        keys = np.ravel_multi_index(tuple(np.minimum(codes, sizes)), shape)
        _, first, places = np.unique(keys, return_index=True, return_inverse=True)
        return cls(first, places, np.asarray((codes < sizes).all(axis=0)))

    def spread(self, own: Array) -> Array:
        """Values for the rows with no carried level, with zero for the others."""
        values = np.zeros(len(self.is_own))
        values[self.is_own] = own
        return values


def carried_part(
    predictor: Predictor,
    focus: Focus,
    terms: Sequence[Term],
    values: Mapping[str, Any],
    origin: Mapping[str, Any],
) -> tuple[Any, Any, Any]:
    """The offsets at these values and at their origin, and the variance of the difference.

    Since the target was fitted, a carried level is taken to have moved as freely as any other.
    """
    names = {factor.name for factor in focus.factors if predictor.n_carried(factor)}
    if not names:
        return 0.0, 0.0, 0.0
    spreads = Spreads.of(predictor)

    def cells(term: Term, at: Mapping[str, Any], centred: bool) -> Any:
        def of_margin(m: Margin) -> Any:
            if m.name in at:
                found = at[m.name]
            elif m.name in names:
                found = predictor.all_weights(m)[None]
            else:
                found = np.pad(predictor.average(m), [(0, 0), (0, predictor.n_carried(m))])
            is_centred = centred and m.levels is None and m is not focus.slope
            return found - spreads.means[m.name] if is_centred else found

        found = {m.name: of_margin(m) for m in term.margins}
        shape = [each.shape[1] for each in found.values()]
        return term_cells(term, mixtures_of(found), height_of(at), shape)

    offsets, at_origin, variances = 0.0, 0.0, 0.0
    for term, variance, _ in spreads.variances:
        if term in terms and any(margin.name in names for margin in term.margins):
            own = predictor.offsets(term)
            weights: Array = np.full(own.shape, variance)
            weights[own_cells(term)] = 0.0
            own, weights = own.ravel(order="F"), np.ravel(weights, order="F")
            offsets += cells(term, values, False) @ own
            at_origin += cells(term, origin, False) @ own
            rows, zero = cells(term, values, True), cells(term, origin, True).toarray()[0]
            variances += rows**2 @ weights - 2 * rows @ (weights * zero) + weights @ zero**2
    return offsets, at_origin, np.maximum(variances, 0.0)


def in_order(predictor: Predictor, factor: Margin) -> pd.Index:
    """A factor's levels, with the carried ones in their places if those are known."""
    design, levels = predictor.dataset.design, predictor.all_levels(factor)
    assert isinstance(design, FormulaDesign)
    declared = design.layout.declared.get(factor.name)
    if declared is not None and levels.isin(declared).all():
        return levels[np.argsort(declared.get_indexer(levels))]
    with suppress(TypeError):
        return levels.sort_values() if levels[: factor.size].is_monotonic_increasing else levels
    return levels
