"""The factorised least-squares problem that every estimator is a function of."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from savvyshrink.linalg.blocked import BlockedGram, CrossedGram
from savvyshrink.linalg.gram import Gram, add_rows, factorise
from savvyshrink.linalg.matrices import Array, squared_norms
from savvyshrink.moments.dense import Moments, rounding_noise
from savvyshrink.moments.dummies import LargeFactors
from savvyshrink.moments.levels import LevelMoments
from savvyshrink.rows.table import Block
from savvyshrink.terms import Term

# Columns add up to a constant if they miss it by less than this share.
SPAN_TOLERANCE = 2e-10
# Residuals under this share of the response are only rounding.
EXACT_FIT = 1e-12

# Makes one more pass over the problem's rows, adding up a function of each block.
RowSum: TypeAlias = Callable[[Callable[[Block], Any]], Any]


@dataclass(frozen=True)
class Problem:
    """An estimate ``b`` with mean β and covariance ``s²Σ⁻¹``.

    Attributes
    ----------
    gram : Gram or BlockedGram
        Σ.
    b : ndarray
        The least-squares solution of smallest norm.
    scale : float
        s², or zero if there are no residual degrees of freedom.
    df_resid : float
        ν; infinite if the scale is known.
    nobs, weight : float
        The number of rows, and the sum of their weights.
    constant : ndarray, optional
        Coefficients that give a constant column: the intercept, or a full set of dummies.
    terms : tuple of Term
    sum_rows : callable, optional
        Access to the rows, for the few estimators that need more than moments.
    quartic : float, optional
        ``Σ ‖x_i‖⁴``, if the first pass took it.
    factor : LargeFactors, optional
        The dummies that have a block of their own.
    """

    gram: Any
    b: Array
    scale: float
    df_resid: float
    nobs: float
    weight: float
    constant: Array | None = None
    terms: tuple[Term, ...] = ()
    sum_rows: RowSum | None = None
    quartic: float | None = None
    factor: LargeFactors | None = None

    @property
    def intercept(self) -> int | None:
        """The constant column, if there is one."""
        columns = [] if self.constant is None else self.constant.nonzero()[0].tolist()
        return columns[0] if len(columns) == 1 else None

    @property
    def is_iterated(self) -> bool:
        """Whether the absorbed effects came from iteration, which leaves them without errors."""
        return isinstance(self.gram, CrossedGram)

    @property
    def n_shown(self) -> int:
        """The number of columns before those of the absorbed factors."""
        return self.gram.size - sum(len(term.columns) for term in self.terms if term.absorbed)

    @property
    def scale_is_known(self) -> bool:
        return math.isinf(self.df_resid)

    @property
    def rss(self) -> float:
        """The residual sum of squares of `b`, where the scale is estimated."""
        return self.scale * self.df_resid

    def excess(self, params: Array) -> float:
        """How much larger the residual sum of squares is at `params` than at `b`."""
        return self.gram.squared_norm(params - self.b)

    def favour_absorbed(self, v: Array) -> Array:
        """The same fitted values, with the absorbed effects doing all that they can."""
        shown = self.n_shown
        if shown == self.gram.size or self.gram.identified[:shown].all():
            return v
        null = self.gram.null_space
        null = null[:, np.unique(null[:shown].indices)]
        moved = v - null @ np.linalg.lstsq(null[:shown].toarray(), v[:shown])[0]
        moved[:shown] *= np.abs(moved[:shown]) > SPAN_TOLERANCE * np.abs(v[:shown])
        return moved

    def require_rows(self, method: str) -> RowSum:
        """Access to the rows, or an error that says who wanted them."""
        if self.sum_rows is None:
            raise ValueError(
                f"{method} needs the rows, which this model does not have. Choose another method."
            )
        return self.sum_rows


def pose(
    moments: Moments | LevelMoments, terms: tuple[Term, ...] = (), sum_rows: RowSum | None = None
) -> Problem:
    """Factorise the moments, judging rank after centring and scaling."""
    gram: Gram | BlockedGram
    if isinstance(moments, LevelMoments):
        gram, effects, rss, constant = _blocked(moments, terms)
    else:
        gram, effects, rss, constant = _dense(moments)
        if ones := _constant_columns(tuple(term for term in terms if term.absorbed)):
            # Least squares could mix in collinear columns, which are no constant in an empty cell.
            constant = np.isin(np.arange(gram.size), ones) * 1.0
    df_resid = max(moments.nobs - gram.rank, 0.0)
    is_exact = df_resid and rss <= EXACT_FIT**2 * moments.response_squares(centred=False)
    if is_exact and not gram.full_rank and _only_repeats(gram, moments.nobs, sum_rows):
        df_resid = 0.0
    problem = Problem(
        gram=gram,
        b=gram.least_squares(effects),
        scale=rss / df_resid if df_resid else 0.0,
        df_resid=df_resid,
        nobs=moments.nobs,
        weight=moments.weight,
        constant=constant,
        terms=terms,
        sum_rows=sum_rows,
        quartic=moments.quartic if isinstance(moments, Moments) else None,
        factor=moments.factor if isinstance(moments, LevelMoments) else None,
    )
    return replace(problem, b=problem.favour_absorbed(problem.b)) if terms else problem


def _only_repeats(gram: Gram | BlockedGram, nobs: float, sum_rows: RowSum | None) -> bool:
    """Whether the rows beyond the rank only repeat others, and so say nothing of the noise."""
    if sum_rows is None:
        return gram.size >= nobs
    most = gram.rank
    mix = np.random.default_rng(0).random(gram.size) / np.sqrt(gram.diagonal + (gram.diagonal == 0))
    marks = sum_rows(lambda block: _distinct(block.x @ mix)[: most + 1].tolist())
    return len(_distinct(np.array(marks))) <= most


def _distinct(values: Array) -> Array:
    ordered = np.sort(values)
    return ordered[np.diff(ordered, prepend=-np.inf) > EXACT_FIT * np.abs(ordered).max()]


def _dense(moments: Moments) -> tuple[Gram, Array, float, Array | None]:
    """Σ, the whitened least-squares fit, its residual sum of squares, and the constant."""
    spread = np.sqrt(squared_norms(moments.root[:, :-1].T))
    level = math.sqrt(moments.weight) * np.abs(moments.mean[:-1])
    noise, pivots = rounding_noise(spread, level), moments.pivots
    if pivots is not None:
        diagonal = moments.root[np.arange(len(pivots)), pivots]
        # The products were taken about the first row, where rounding can pass for variation.
        moments = (
            moments if (np.abs(diagonal) > noise[pivots]).all() else replace(moments, pivots=None)
        )
    constants = [j for j in (spread <= noise).nonzero()[0].tolist() if level[j]]
    if not constants:
        return _through_origin(moments, noise)
    # Ones make the best intercept, where there is a choice.
    intercept = max(constants, key=lambda j: (moments.mean[j] == 1, spread[j] == 0))
    return *_with_intercept(moments, noise, intercept), np.eye(1, len(noise), intercept)[0]


def _blocked(
    moments: LevelMoments, terms: tuple[Term, ...]
) -> tuple[BlockedGram, Array, float, Array | None]:
    """The same, where the Schur complement is the dense problem that the levels leave."""
    rest, noise, (levels, others) = moments.rest, moments.noise[:-1], moments.columns
    ones = _constant_columns(terms)
    if not rest.weight:
        root, pivots, effects, rss = _slopes(rest, noise)
        schur = Gram(root, _leading(pivots, len(noise)), noise)
    elif len(ones) == 1:
        schur, effects, rss = _with_intercept(rest, noise, int(np.searchsorted(others, ones[0])))
    else:
        schur, effects, rss, _ = _through_origin(rest, noise)
    parts = levels, moments.totals, others, moments.means, schur
    crossings = moments.crossings
    gram = BlockedGram(*parts) if crossings is None else CrossedGram(*parts, crossings)
    between = (np.sqrt(moments.totals) * moments.responses)[moments.totals > 0]
    constant = np.zeros(gram.size)
    constant[ones.start : ones.stop] = 1.0
    return gram, np.append(between, effects), rss, constant if ones else None


def _constant_columns(terms: tuple[Term, ...]) -> range:
    """The intercept, or else the first term that has a dummy for every cell."""
    for term in terms:
        is_dummies = all(margin.levels is not None for margin in term.margins)
        if is_dummies and len(term.columns) == term.n_cells:
            return term.columns
    return range(0)


def _slopes(moments: Moments, noise: Array) -> tuple[Array, Array, Array, float]:
    """The centred root at its true rank, its pivots, the whitened fit, and the RSS."""
    x, y, pivots = moments.root[:, :-1], moments.root[:, -1], moments.pivots
    if pivots is None:
        gram, effects, residuals = factorise(x, noise, y)
        return gram.root, gram.order[: gram.rank], effects, float(residuals @ residuals)
    residuals = y[len(pivots) :]
    return x[: len(pivots)], pivots, y[: len(pivots)], float(residuals @ residuals)


def _with_intercept(moments: Moments, noise: Array, intercept: int) -> tuple[Gram, Array, float]:
    """The means are the first row of the root, and the centred root is the rest."""
    root, pivots, effects, rss = _slopes(moments, noise)
    whole = np.empty((len(root) + 1, len(noise) + 1), order="F")
    whole[0] = math.sqrt(moments.weight) * moments.mean
    whole[1:, :-1], whole[1:, -1] = root, effects
    gram = Gram(whole[:, :-1], _leading(np.concatenate([[intercept], pivots]), len(noise)), noise)
    return gram, whole[:, -1], rss


def _through_origin(moments: Moments, noise: Array) -> tuple[Gram, Array, float, Array | None]:
    """Put the means back, and see whether some columns add up to a constant."""
    k, pivots = len(noise), moments.pivots
    if pivots is not None and len(pivots) == k:
        order = np.append(pivots, k)
        centred = np.zeros((k + 1, k + 1), order="F")
        centred[: len(moments.root)] = moments.root[:, order]
        whole = add_rows(centred, np.sqrt(moments.weight) * moments.mean[None, order])
        gram = Gram(whole[:k, np.argsort(pivots)], pivots, noise)
        return gram, whole[:k, k], float(whole[k, k] ** 2), None
    root = moments.uncentred_root
    ones = np.eye(len(root), 1)
    gram, explained, residuals = factorise(root[:, :k], noise, np.hstack([root[:, k:], ones]))
    rss, off_constant = squared_norms(residuals.T).tolist()
    constant = None
    if gram.rank >= moments.nobs:
        # Columns that span every row span the ones too, without meaning to.
        constant = _full_set_of_dummies(moments)
    elif off_constant < SPAN_TOLERANCE**2:
        constant = math.sqrt(moments.weight) * gram.least_squares(explained[:, 1])
    return gram, explained[:, 0], rss, constant


def _full_set_of_dummies(moments: Moments) -> Array | None:
    """Ones for the first run of neighbouring columns whose shares and rows both add up to 1."""
    totals = np.append(0.0, np.cumsum(np.clip(moments.mean[:-1], 0, 2)))
    ends = np.searchsorted(totals, totals + 1 - SPAN_TOLERANCE).clip(max=len(totals) - 1)
    for start in np.flatnonzero(np.abs(totals[ends] - totals - 1) < SPAN_TOLERANCE):
        run = slice(start, ends[start])
        if np.linalg.norm(moments.root[:, run].sum(axis=1)) < SPAN_TOLERANCE * moments.weight**0.5:
            constant = np.zeros(len(totals) - 1)
            constant[run] = 1.0
            return constant
    return None


def _leading(first: Array, size: int) -> Array:
    """All the columns, with `first` in front."""
    if len(first) == size:
        return first
    return np.concatenate([first, np.setdiff1d(np.arange(size), first)])
