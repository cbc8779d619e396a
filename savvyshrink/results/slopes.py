"""The passes that marginal effects need: their values, and their derivatives in β."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from savvyshrink.families.family import Family
from savvyshrink.linalg.matrices import Array, Split, premultiply, to_dense, to_sparse
from savvyshrink.results.hypotheses import selector
from savvyshrink.results.predictor import Predictor, Substitution
from savvyshrink.rows.table import Block, Rows, add_each, sum_blocks
from savvyshrink.terms import Term


@dataclass(frozen=True)
class Columns:
    """What kind of numbers each shown column holds, and the means of all the columns."""

    varies: Array
    is_dummy: Array
    is_count: Array
    means: Array
    mean_offset: float


@dataclass(frozen=True)
class Dummies:
    """A factor's columns, whose effects are contrasts of whole rows with the reference level.

    Attributes
    ----------
    columns : range
    choices : Substitution
        Puts a row at the reference level, or at the level of each column in turn.
    at_reference : mapping
        The columns' values at that level. At a median they may be those of no level at all.
    """

    columns: range
    choices: Substitution
    at_reference: Mapping[int, float]

    @classmethod
    def of(cls, predictor: Predictor, term: Term) -> "Dummies":
        """If every level has a column, the first is the reference."""
        (factor,), reference = term.margins, int(np.argmin(term.coding.sum(axis=1)))
        levels = selector([reference, *term.coding.tocsc().indices], factor.size)
        values = dict(zip(term.columns, term.coding[[reference]].toarray()[0], strict=True))
        return cls(term.columns, predictor.substitute({factor.name: levels}), values)


@dataclass(frozen=True)
class _Part:
    """Some columns' effects and their slopes in η, both over `factors`, and those in their own β.

    Each has a row for each of the block's. Where all the columns would be alike, there is just one.
    """

    columns: Array
    factors: Array
    effects: Array
    by_eta: Array
    by_own: Array


@dataclass(frozen=True)
class Effect:
    """The effect of each shown column on f, which is μ or, for "ey" methods, its log.

    Attributes
    ----------
    family : Family
    method : str
        "dydx", "eydx", "dyex" or "eyex". The last two multiply the slope by the column's value.
    is_dummy, is_count : ndarray of bool
        The columns that step from 0 to 1, and those whose slope is taken from x − 1 to x + 1.
    factors : list of Dummies
        These take the place of their columns' own steps.
    fixed : mapping
        Values that replace whole columns, by position.
    """

    family: Family
    method: str
    is_dummy: Array
    is_count: Array
    factors: Sequence[Dummies]
    fixed: Mapping[int, float]

    def of_rows(self, block: Block, params: Array) -> Array:
        """The effects in each row."""
        effects = np.empty((len(block.y), len(self.is_dummy)))
        for part in self._parts(block, params):
            effects[:, part.columns] = part.factors * part.effects
        for factor in self.factors:
            values = self._at_levels(block, params, factor)[0]
            effects[:, factor.columns] = values[:, 1:] - values[:, :1]
        return effects

    def totals(self, block: Block, params: Array) -> tuple[float, Array, Array]:
        """The number of rows, and the sums of their effects and of those effects' Jacobians."""
        counts, shown = _counts(block), len(self.is_dummy)
        effects, jacobian = np.empty(shown), np.empty((shown, len(params)))
        for part in self._parts(block, params):
            slopes = _sums(part.by_eta.T * counts, block, self.fixed)
            effects[part.columns] = part.factors * (counts @ part.effects)
            jacobian[part.columns] = part.factors[:, None] * slopes
            jacobian[part.columns, part.columns] += counts @ part.by_own
        # Under separation, a row can have an infinite mean at another level.
        with np.errstate(over="ignore", invalid="ignore"):
            for factor in self.factors:
                values, by_eta, _ = self._at_levels(block, params, factor)
                slopes = _sums(by_eta.T * counts, block, {**self.fixed, **factor.at_reference})
                slopes = factor.choices.rows(slopes, np.arange(len(slopes))).toarray()
                effects[factor.columns] = counts @ (values[:, 1:] - values[:, :1])
                jacobian[factor.columns] = slopes[1:] - slopes[0]
        return block.nobs, effects, jacobian

    def _at_levels(
        self, block: Block, params: Array, factor: Dummies
    ) -> tuple[Array, Array, Array]:
        """`_curve`, with a column for each of the factor's choices."""
        fixed = {**self.fixed, **factor.at_reference}
        return self._curve(self._eta(block, factor.choices.params(params), fixed))

    def _eta(self, block: Block, params: Array, fixed: Mapping[int, float]) -> Array:
        """The linear predictor for each column of `params`."""
        free, columns = params.copy(), list(fixed)
        free[columns] = 0.0
        eta = block.x @ free + np.array(list(fixed.values())) @ params[columns]
        # Under a log link an offset is an exposure, and the effects are those on the rate.
        if block.offset is None or self.family.has_log_link:
            return eta
        return eta + block.offset[:, None]

    def _parts(self, block: Block, params: Array) -> Iterator[_Part]:
        """The columns whose effect is a slope, and then those that take a step."""
        eta = self._eta(block, params[:, None], self.fixed)

        def written(columns: Array) -> Array:
            x = _written(block, columns)
            for column, value in self.fixed.items():
                x[:, columns == column] = value
            return x

        is_step, moves_alone = self.is_dummy | self.is_count, np.ones(len(self.is_dummy), bool)
        for factor in self.factors:
            moves_alone[factor.columns] = False
        smooth, steps = (np.flatnonzero(moves_alone & each) for each in (~is_step, is_step))
        _, slope, curvature = self._curve(eta)
        unit = written(smooth) if self.method.endswith("ex") else 1.0
        yield _Part(smooth, params[smooth], slope * unit, curvature * unit, slope * unit)

        down = np.where(self.is_dummy[steps], -written(steps), -1.0)
        width = np.where(self.is_dummy[steps], 1.0, 2.0)
        low, high = (self._curve(eta + params[steps] * move) for move in (down, down + width))
        by_own = (high[1] * (down + width) - low[1] * down) / width
        yield _Part(steps, 1 / width, high[0] - low[0], high[1] - low[1], by_own)

    def _curve(self, eta: Array) -> tuple[Array, Array, Array]:
        """f, and its first two derivatives in η."""
        mu = self.family.mean(eta)
        slope, bend = self.family.slope(eta, mu), self.family.bend(mu)
        if self.method.startswith("ey"):
            return np.log(np.abs(mu)), slope / mu, slope / mu * (bend - slope / mu)
        return mu, slope, slope * bend


def describe_columns(rows: Rows, shown: int) -> Columns:
    """One pass for the columns' ranges, and one for their means."""

    def extremes(block: Block) -> Array:
        x = to_dense(block.x, shown)
        return np.array([x.max(axis=0), -x.min(axis=0), (x != np.rint(x)).any(axis=0)])

    def sums(block: Block) -> tuple[float, Array, float]:
        counts = _counts(block)
        offset = 0.0 if block.offset is None else float(counts @ block.offset)
        return block.nobs, premultiply(counts[None], block.x)[0], offset

    high, minus_low, fraction = sum_blocks(rows, extremes, np.maximum, shown)
    nobs, totals, offset = sum_blocks(rows, sums, add_each)
    varies = high > -minus_low
    is_whole = varies & (fraction == 0) & (minus_low <= 0)
    return Columns(
        varies, is_whole & (high == 1), is_whole & (high > 1), totals / nobs, offset / nobs
    )


def mean_effects(rows: Rows, effect: Effect, params: Array) -> tuple[Array, Array]:
    """The effects averaged over the rows, and their Jacobian."""
    totals, width = partial(effect.totals, params=params), 4 * len(effect.is_dummy)
    nobs, effects, jacobian = sum_blocks(rows, totals, add_each, width)
    return effects / nobs, jacobian / nobs


def effects_at(values: Array, offset: float, effect: Effect, params: Array) -> tuple[Array, Array]:
    """The effects at these values of the columns, and their Jacobian."""
    return effect.totals(Block(values[None], np.zeros(1), offset=np.array([offset])), params)[1:]


def _sums(weights: Array, block: Block, fixed: Mapping[int, float]) -> Array:
    """``weights @ x``, with the fixed values in their columns."""
    sums = premultiply(weights, block.x)
    sums[:, list(fixed)] = np.outer(weights.sum(axis=1), list(fixed.values()))
    return sums


def _written(block: Block, columns: Array) -> Array:
    """A copy of these columns."""
    x = block.x
    return to_sparse(x)[:, columns].toarray() if isinstance(x, Split) else x[:, columns]


def _counts(block: Block) -> Array:
    return np.ones(len(block.y)) if block.counts is None else block.counts
