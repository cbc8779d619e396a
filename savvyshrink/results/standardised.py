"""What each level's rows would be expected to give at an average level."""

from collections.abc import Sequence

import numpy as np

from savvyshrink.data import Dataset
from savvyshrink.families.family import Family, linear_predictor
from savvyshrink.linalg.matrices import Array, premultiply
from savvyshrink.results.predictor import Predictor, factors_of
from savvyshrink.results.record import Fit
from savvyshrink.rows.table import Block, sum_blocks
from savvyshrink.terms import Margin


def expected_at_average(dataset: Dataset, fit: Fit, family: Family) -> dict[str, Array]:
    """The totals for every table of levels or cells, in one pass.

    Only under a log link, with no interaction, would they follow from the fitted totals.
    """
    predictor = Predictor(dataset, fit)
    crossed = [factors for term in dataset.formula_terms if (factors := factors_of(term))]
    tables = {joined(each): each for some in crossed for each in (some, *([m] for m in some))}
    if not tables:
        return {}
    weights = {m.name: predictor.level_weights(m)[None] for m, *more in tables.values() if not more}
    values = ({m.name: weights[m.name] for m in factors} for factors in tables.values())
    averaged = [
        predictor.substitute(v, predictor.ties_of(v)).params(fit.params)[:, 0] for v in values
    ]

    def total(block: Block) -> Array:
        repeats = 1.0 if block.total_weights is None else block.total_weights
        # ML's slope in a separated level is infinite, and so may be the average of the slopes.
        with np.errstate(over="ignore", invalid="ignore"):
            means = [family.clipped_inverse(linear_predictor(block, each)) for each in averaged]
            return premultiply(np.array(means) * repeats, block.x)

    totals = sum_blocks(dataset.require_rows("Counting"), total, width=len(averaged))
    return {
        name: predictor.by_level(factors, each[:, None])[:, 0]
        for (name, factors), each in zip(tables.items(), totals, strict=True)
    }


def joined(factors: Sequence[Margin]) -> str:
    """The key of these factors' totals."""
    return ":".join(factor.name for factor in factors)
