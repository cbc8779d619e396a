"""Learning one variance for each group: restricted likelihood, under a prior that they share."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from savvyshrink.estimators.auto.equations import Equations, Features, Solution, Values
from savvyshrink.estimators.auto.hyperprior import Hyperprior, hyperprior
from savvyshrink.estimators.shrinker import reciprocal
from savvyshrink.linalg.matrices import Array
from savvyshrink.moments.problem import Problem

# The search starts with each group explaining this much of the noise's variance, on the log scale.
START = -2.0
MAX_STEPS, LONGEST_STEP, MAX_HALVINGS = 100, 3.0, 8
# Beyond this many features a step is costly, so its curvature is rougher and it stops sooner.
MANY_FEATURES = 300
# The search ends within this many squared standard errors of the mode.
SETTLED, SETTLED_IF_MANY = 1e-15, 1e-7


@dataclass(frozen=True)
class Grouping:
    """Which variance each feature has.

    Attributes
    ----------
    members : ndarray, (G, q)
        1 where the feature is in the group. A free feature is in none.
    of_levels : ndarray, (G,)
        1 for the group of the largest factor's levels, if they are not free.
    units : ndarray, (G,)
        The penalty at a log variance of zero: the group's mean square over the rows.
    offsets : ndarray, (G,)
        How far above the common centre each log variance is expected.
    ceilings : ndarray, (G,)
        The most that each log variance may be.
    n_free : int
        The dimensions that have no prior.
    are_cells : ndarray of bool, (G,)
        Whether the group's features are 0/1 indicators.
    weight_slopes : ndarray, (k,), optional
        In a GLM, ``X' dw/dη`` for the working weights w.
    """

    features: Features
    members: Array
    of_levels: Array
    units: Array
    offsets: Array
    ceilings: Array
    n_free: int
    are_cells: Array
    weight_slopes: Array | None

    def equations(self, log_variances: Array, unpenalised: int = 0) -> Equations:
        """The equations at these variances, with no penalty on the last few features."""
        penalties = self.units * np.exp(-log_variances)
        on_features = penalties @ self.members
        on_features[len(on_features) - unpenalised :] = 0.0
        return Equations.of(self.features, float(penalties @ self.of_levels), on_features)


@dataclass(frozen=True)
class Likelihood:
    """The log posterior density of the log variances at one point, and its derivatives."""

    grouping: Grouping
    problem: Problem
    response: Values
    log_variances: Array

    @cached_property
    def equations(self) -> Equations:
        return self.grouping.equations(self.log_variances)

    @cached_property
    def solution(self) -> Solution:
        return self.equations.solve(self.response)

    @cached_property
    def sizes(self) -> Array:
        """What each group's coefficients add to the penalty."""
        grouping, equations, solution = self.grouping, self.equations, self.solution
        of_levels = equations.level_penalty * (solution.of_levels**2).sum()
        of_features = equations.penalties * solution.of_features[:, 0] ** 2
        return grouping.members @ of_features + grouping.of_levels * of_levels

    @cached_property
    def misfit(self) -> float:
        """The penalised sum of squares, beyond that of least squares."""
        return self.equations.misfit(self.solution)

    @property
    def df(self) -> float:
        return self.problem.df_resid + self.problem.gram.rank - self.grouping.n_free

    @cached_property
    def scale(self) -> float:
        """σ², unless it is known: the value that suits these variances best."""
        problem = self.problem
        return problem.scale if problem.scale_is_known else (problem.rss + self.misfit) / self.df

    @cached_property
    def value(self) -> float:
        fit = self.misfit / self.scale
        if not self.problem.scale_is_known:
            fit = self.df * np.log(self.scale)
        counts = self.grouping.members.sum(axis=1)
        complexity = self.equations.log_determinant + counts @ self.log_variances
        return self._prior.value - float(fit + complexity) / 2

    @cached_property
    def edf(self) -> Array:
        """Each group's effective degrees of freedom, at fixed variances."""
        grouping, equations = self.grouping, self.equations
        of_levels = equations.credibility.sum() - np.vdot(equations.inverse, self._through_levels)
        return grouping.members @ self._leverages + grouping.of_levels * of_levels

    @cached_property
    def gradient(self) -> Array:
        return (self.sizes / self.scale - self.edf) / 2 + self._prior.gradient + self.tilt

    @cached_property
    def tilt(self) -> Array:
        """In a GLM, the part of the gradient that comes through the working weights.

        Laplace's approximation has it, and without it the variance of thin levels comes out far
        too small. Levels are taken to share their group's edf by their credibilities, and rows
        their level's by their weights.
        """
        grouping, slopes = self.grouping, self.grouping.weight_slopes
        if slopes is None:
            return np.zeros(len(grouping.units))
        features, equations = grouping.features, self.equations
        values, totals, squares = features.values, features.strata.totals, features.squared_norms
        cells = grouping.members * grouping.are_cells[:, None]
        credibility = squares * reciprocal(squares + equations.penalties)
        of_levels = grouping.of_levels * equations.credibility.sum()
        edf_shares = self.edf * reciprocal(cells @ credibility + of_levels)
        shares = edf_shares @ cells * credibility * (slopes @ features.recipes)
        shares *= reciprocal(squares) ** 2
        leverages = edf_shares @ grouping.of_levels * equations.credibility
        between = values.between @ shares
        between += leverages * slopes[features.strata.levels] * reciprocal(totals) ** 2
        drift = Values(between[:, None], values.within @ shares[:, None])
        return -self.equations.inner(drift, self.unexplained)[0] / 2

    @cached_property
    def unexplained(self) -> Values:
        """For each group, what a fit to its own fitted values would leave of them."""
        return self.equations.solve(self._fitted).residuals

    def curvature(self, exact: bool) -> Array:
        """Minus the Hessian."""
        information = self.equations.inner(self._fitted, self.unexplained) / self.scale
        if not self.problem.scale_is_known:
            information -= np.outer(self.sizes / self.scale, self.sizes / self.scale) / (
                2 * self.df
            )
        information -= np.diag(self.sizes / self.scale - self.edf) / 2 + self._overlaps(exact) / 2
        return information + self._prior.curvature

    def gradient_change(self, change: Values) -> Array:
        """How the gradient moves with each column of changes in the response."""
        inner = self.equations.inner
        direct = inner(self.unexplained, change) / self.scale
        if self.problem.scale_is_known:
            return direct
        through_scale = inner(self.solution.residuals, change) / (self.df * self.scale)
        return direct - np.outer(self.sizes / self.scale, through_scale)

    @cached_property
    def _prior(self) -> Hyperprior:
        return hyperprior(self.log_variances - self.grouping.offsets)

    @cached_property
    def _leverages(self) -> Array:
        return 1 - self.equations.penalties * self.equations.inverse.diagonal()

    @cached_property
    def _fitted(self) -> Values:
        """Each group's share of the fitted values."""
        grouping, solution, values = self.grouping, self.solution, self.grouping.features.values
        coefficients = grouping.members.T * solution.of_features
        between = values.between @ coefficients + solution.of_levels * grouping.of_levels
        return Values(between, values.within @ coefficients)

    @cached_property
    def _through_levels(self) -> Array:
        equations = self.equations
        return equations.features.between_products(equations.credibility * equations.weights)

    def _overlaps(self, exact: bool) -> Array:
        """The squared norm of each pair of groups' block in the features' hat matrix."""
        grouping, equations = self.grouping, self.equations
        members, levels = grouping.members, grouping.of_levels
        penalties, inverse, credibility = (
            equations.penalties,
            equations.inverse,
            equations.credibility,
        )
        scaled = members * penalties
        overlaps = scaled @ inverse**2 @ scaled.T
        overlaps += np.diag(members @ (1 - 2 * penalties * inverse.diagonal()))
        if not levels.any():
            return overlaps
        own = credibility @ credibility
        if not exact:
            own *= (levels @ self.edf / credibility.sum()) ** 2
            return overlaps + own * np.outer(levels, levels)
        through = inverse @ self._through_levels
        weighted = equations.features.between_products(credibility**2 * equations.weights)
        own += np.vdot(through, through.T) - 2 * np.vdot(inverse, weighted)
        cross = np.outer(levels, scaled @ np.einsum("ij,ij->i", through, inverse))
        return overlaps + cross + cross.T + own * np.outer(levels, levels)


def learn_variances(
    grouping: Grouping, problem: Problem, response: Values, start: Array | None
) -> Likelihood:
    """Find the posterior mode by Newton's method."""
    highest = grouping.ceilings
    is_small = grouping.members.shape[1] <= MANY_FEATURES
    if start is None or len(start) != len(grouping.units):
        start = START + grouping.offsets
    point = Likelihood(grouping, problem, response, np.minimum(start, highest))
    for _ in range(MAX_STEPS):
        step = _newton_step(point, is_small, highest)
        gain = float(step @ point.gradient)
        if gain < (SETTLED if is_small else SETTLED_IF_MANY):
            break
        for _ in range(MAX_HALVINGS):
            moved = np.minimum(point.log_variances + step, highest)
            reached = Likelihood(grouping, problem, response, moved)
            # Near the mode the gain is lost in rounding, and Newton's steps are safe.
            if gain < 1e-3 or reached.value + step @ point.tilt > point.value:
                break
            step = step / 2
        else:
            break
        point = reached
        if gain**2 < SETTLED and is_small and grouping.weight_slopes is None:
            break  # Each step squares the error.
    return point


def sampling_root(curvature: Array) -> Array:
    """F with ``FF'`` the inverse of the curvature, made positive where it is not."""
    values, vectors = np.linalg.eigh(curvature)
    return vectors / np.sqrt(np.maximum(np.abs(values), 1e-3))


def _newton_step(point: Likelihood, exact: bool, highest: Array) -> Array:
    moves = (point.log_variances < highest) | (point.gradient < 0)
    root = sampling_root(point.curvature(exact)[moves][:, moves])
    step = np.zeros(len(moves))
    step[moves] = root @ (root.T @ point.gradient[moves])
    longest = np.abs(step).max()
    return step * (LONGEST_STEP / longest) if longest > LONGEST_STEP else step
