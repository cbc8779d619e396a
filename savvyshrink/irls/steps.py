"""The passes over the rows that an iteration is made of."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias, TypeVar

import numpy as np

from savvyshrink.families.family import EPS, Family, linear_predictor
from savvyshrink.irls.response import ResponseSummary
from savvyshrink.linalg.matrices import Array, premultiply
from savvyshrink.moments.dummies import LargeFactors
from savvyshrink.moments.problem import Problem, pose
from savvyshrink.moments.summary import Moments, Reweigh, take_moments
from savvyshrink.rows.table import Block, Rows, sum_blocks
from savvyshrink.terms import Term

T = TypeVar("T")
# Coefficients, or the function that gives a block its linear predictors.
Position: TypeAlias = Array | Callable[[Block], Array]

# Leaves a step seven good digits, which is more than its stopping rule asks for.
STEP_PIVOT_FLOOR = 1e-9
# A larger sum of squares could overflow in the products with the design.
MAX_SUM = 1e250
# A linear predictor is on a bound if it has the first share of the constant fit's slack. With the
# second, its weight would swamp the others' digits, so it counts as invalid.
ON_BOUND, PAST_BOUND = 1e-6, 1e-9


@dataclass(frozen=True)
class Point:
    """Coefficients, their deviance, and the weighted least-squares problem that they pose.

    At linear predictors that no coefficients gave, `params` is the least-squares solution.
    `weight_slopes` are there if `Steps` asked the pass to take them.
    """

    params: Array
    deviance: float
    problem: Problem
    weight_slopes: Array | None = None

    @cached_property
    def decrement(self) -> float:
        """The fall in deviance that the quadratic model predicts for a full Newton step."""
        return self.problem.excess(self.params)

    def deviance_near(self, params: Array) -> float:
        """The deviance a short way off, by that model."""
        return max(self.deviance + self.problem.excess(params) - self.decrement, 0.0)


# Solves a point's weighted problem, by least squares or by an estimator.
Propose: TypeAlias = Callable[[Point], Array]


def least_squares(point: Point) -> Array:
    """The proposal of maximum likelihood."""
    return point.problem.b


@dataclass(frozen=True)
class Move:
    """Where a step led, its share of the proposed length, and the reason to stop there, if any."""

    point: Point
    length: float
    stop_reason: str | None = None


@dataclass(frozen=True)
class Steps:
    """A family and its rows.

    Attributes
    ----------
    rows : Rows
    family : Family
    response : ResponseSummary
    terms : tuple of Term
    factor : LargeFactors, optional
        Given if the problems are to be posed in blocks.
    quartic : bool
        Whether each pass also takes the sum that LW needs.
    observed : bool
        Whether the weights are the observed information, in place of the expected.
    stiff : bool
        Whether each row's weight is the greater of the two.
    takes_slopes : bool
        Whether each pass also takes ``X' dw/dη``, for the working weights w.
    """

    rows: Rows
    family: Family
    response: ResponseSummary
    terms: tuple[Term, ...] = ()
    factor: LargeFactors | None = None
    quartic: bool = False
    observed: bool = False
    stiff: bool = False
    takes_slopes: bool = False

    @property
    def plain(self) -> "Steps":
        """The same, with passes that take nothing but Fisher scoring's problem."""
        return Steps(self.rows, self.family, self.response, self.terms, self.factor)

    def working(self, at: Position) -> Callable[[Block], tuple[Block, Array]]:
        """The function from a block to its working rows, and its deviance and slopes.

        The deviance is infinite if a mean is invalid.
        """
        family, takes_slopes, slack = self.family, self.takes_slopes, self.response.slack

        def reweigh(block: Block) -> tuple[Block, Array]:
            totals = np.zeros(1 + block.x.shape[1] * takes_slopes)
            with np.errstate(all="ignore"):
                eta = at(block) if callable(at) else linear_predictor(block, at)
                mu = family.mean(eta)
                ratio = self._stiffness(block.y, eta, mu)
                working = family.working(block, eta, mu, ratio)
                deviance = family.deviance(block, eta, mu)
                assert working.weights is not None
                size = deviance + working.weights @ (1 + working.y**2)
                if not (size < MAX_SUM and family.allows(eta, PAST_BOUND * slack)):
                    totals[0] = math.inf
                    return replace(block, y=0 * block.y, weights=0 * block.y), totals
                totals[0] = deviance
                if takes_slopes:
                    totals[1:] = weighted_sums(working, family.weight_slope(eta, mu))
            return working, totals

        return reweigh

    def _stiffness(self, y: Array, eta: Array, mu: Array) -> Array | None:
        """Each row's weight, over Fisher scoring's."""
        family, slack = self.family, self.response.slack
        if self.observed:
            return np.fmax(family.curvature_ratio(y, mu), EPS)
        # A row on a bound is made heavy, or it would cut every other row's step short.
        brake = np.fmax(ON_BOUND * slack / family.slack(eta), 1) ** 2 if slack else None
        if self.stiff and not family.is_canonical:
            return np.fmax(family.curvature_ratio(y, mu), 1.0 if brake is None else brake)
        return brake

    def at(self, at: Position) -> Point | None:
        """The point at these coefficients or linear predictors; None if a mean is invalid."""
        return self.posed(self.working(at), None if callable(at) else at)

    def posed(self, reweigh: Reweigh, params: Array | None = None) -> Point | None:
        """The point that the reweighed rows pose, by default at their least-squares solution."""
        rows = self.rows
        moments = take_moments(rows, reweigh, self.quartic, STEP_PIVOT_FLOOR, self.factor)
        totals = np.atleast_1d(moments.loss)
        deviance, slopes = float(totals[0]), totals[1:] if len(totals) > 1 else None
        if math.isinf(deviance):
            return None

        width = len(moments.mean) if isinstance(moments, Moments) else 0

        def sum_rows(evaluate: Callable[[Block], Any]) -> Any:
            return sum_blocks(rows, lambda b: evaluate(reweigh(b)[0]), width=width)

        problem = pose(moments, self.terms, sum_rows)
        return Point(problem.b if params is None else params, deviance, problem, slopes)

    def total(self, params: Array, measure: Callable[[Block, Array, Array], T]) -> T:
        """One light pass: the sum of a function of each block, its η and its μ."""
        family = self.family

        def evaluate(block: Block) -> T:
            # statsmodels takes logs of zero in branches that it then discards.
            with np.errstate(all="ignore"):
                eta = linear_predictor(block, params)
                return measure(block, eta, family.mean(eta))

        return sum_blocks(self.rows, evaluate)

    def deviances(self, origin: Array, step: Array, lengths: Array) -> Array:
        """The deviance at ``origin + length · step`` for all the lengths, in one pass."""
        family = self.family
        least = PAST_BOUND * self.response.slack

        def evaluate(block: Block) -> Array:
            start, change = linear_predictor(block, origin), block.x @ step
            with np.errstate(all="ignore"):
                return np.array([deviance(block, start + length * change) for length in lengths])

        def deviance(block: Block, eta: Array) -> float:
            is_valid = family.allows(eta, least)
            return family.deviance(block, eta, family.mean(eta)) if is_valid else math.inf

        return np.nan_to_num(sum_blocks(self.rows, evaluate), nan=np.inf, posinf=np.inf)

    def is_on_boundary(self, params: Array) -> bool:
        """Whether a linear predictor has come to rest on a bound of its link."""
        family, least = self.family, ON_BOUND * self.response.slack
        return family.is_bounded and bool(
            self.total(params, lambda _, eta, __: (family.slack(eta) < least).sum())
        )


def weighted_sums(block: Block, values: Array) -> Array:
    """``X'Wv``, for one value per row and the rows' own weights."""
    weights = block.total_weights
    return premultiply((values if weights is None else values * weights)[None], block.x)[0]
