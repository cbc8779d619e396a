"""A mixed model's equations, with the largest factor eliminated level by level."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from savvyshrink.linalg.cholesky import solve_triangle
from savvyshrink.linalg.gram import Gram
from savvyshrink.linalg.low_rank import DiagonalPlusLowRank
from savvyshrink.linalg.matrices import Array, Operand
from savvyshrink.terms import Term


@dataclass(frozen=True)
class Strata:
    """Either factorisation, as L level means of weight `totals` above the rows of a dense root.

    The levels of several absorbed factors also have `crossings`.
    """

    levels: Array
    totals: Array
    others: Array | slice
    means: Operand
    dense: Gram
    crossings: sparse.csr_array | None = None

    @classmethod
    def of(cls, gram: Any) -> "Strata":
        if isinstance(gram, Gram):
            return cls(np.empty(0, int), np.empty(0), slice(None), np.empty((0, gram.size)), gram)
        crossings = getattr(gram, "crossings", None)
        return cls(gram.levels, gram.totals, gram.others, gram.means, gram.schur, crossings)

    def __call__(self, v: Operand) -> "Values":
        """The values of ``Xv``."""
        rest = v[self.others]
        return Values(v[self.levels] + self.means @ rest, self.dense.root @ rest)

    def holds(self, term: Term) -> bool:
        """Whether the levels are this term's columns."""
        return bool(len(self.levels)) and int(self.levels[0]) in term.columns

    def squared_norms(self, values: "Values") -> Array:
        means, within = values.between, (values.within**2).sum(axis=0)
        if self.crossings is None:
            return self.totals @ (means * means) + within
        return (means * (self.crossings @ means)).sum(axis=0) + within


@dataclass(frozen=True)
class Values:
    """Columns of fitted values, as their means by level and their whitened remainder."""

    between: Any
    within: Array


@dataclass(frozen=True)
class Features:
    """The features other than the largest factor's levels.

    Attributes
    ----------
    recipes : ndarray or sparse array, (k, q)
    values : Values
    """

    strata: Strata
    recipes: Operand
    values: Values

    @cached_property
    def squared_norms(self) -> Array:
        return self.strata.squared_norms(self.values)

    @cached_property
    def within_products(self) -> Array:
        return self.values.within.T @ self.values.within

    def between_products(self, weights: Array) -> Array:
        """``N' diag(weights) N``, for the level means N."""
        means = self.values.between
        if not sparse.issparse(means):
            return means.T @ (weights[:, None] * means)
        return (self._transposed.multiply(weights).tocsr() @ means).toarray()

    @cached_property
    def _transposed(self) -> sparse.csr_array:
        return self.values.between.T.tocsr()


@dataclass(frozen=True)
class Solution:
    """The coefficients of the levels and of the features, and the residuals that they leave."""

    of_levels: Array
    of_features: Array
    residuals: Values


@dataclass(frozen=True)
class Equations:
    """Ridge regression with these penalties on each level and on the features.

    Attributes
    ----------
    triangle : ndarray, (q, q)
        The root of the features' penalised cross-products, once the levels are eliminated.
    """

    features: Features
    level_penalty: float
    penalties: Array
    triangle: Array

    @classmethod
    def of(cls, features: Features, level_penalty: float, penalties: Array) -> "Equations":
        totals = features.strata.totals
        products = features.within_products.copy()
        if len(totals) and level_penalty:
            products += features.between_products(totals * level_penalty / (totals + level_penalty))
        products.flat[:: len(products) + 1] += penalties
        triangle, failed = lapack.dpotrf(products.T, overwrite_a=True)
        if failed:
            raise np.linalg.LinAlgError("The penalised cross-products are not positive definite.")
        return cls(features, level_penalty, penalties, triangle)

    @cached_property
    def credibility(self) -> Array:
        """The share of its own mean residual that each level keeps."""
        totals = self.features.strata.totals
        return totals / (totals + self.level_penalty + (totals == 0))

    @cached_property
    def weights(self) -> Array:
        """The weight that is left to each level's mean."""
        return self.credibility * self.level_penalty

    @cached_property
    def inverse(self) -> Array:
        """The features' block of the inverse of the penalised cross-products."""
        upper = lapack.dpotri(self.triangle)[0] if self.triangle.size else self.triangle
        whole = upper + upper.T
        np.fill_diagonal(whole, upper.diagonal())
        return whole

    @property
    def log_determinant(self) -> float:
        """That of the penalised cross-products, with the levels' prior divided out."""
        of_levels = -np.log1p(-self.credibility).sum() if self.level_penalty else 0.0
        return float(of_levels + 2 * np.log(self.triangle.diagonal()).sum())

    def solve(self, response: Values, count: int | None = None) -> Solution:
        """Regress each column on the levels and on the first `count` features, or on all."""
        features = self.features.values
        right = features.within.T @ response.within
        right += features.between.T @ (self.weights[:, None] * response.between)
        coefficients, used = np.zeros(right.shape), slice(count)
        if right[used].size:
            coefficients[used] = lapack.dpotrs(self.triangle[used, used], right[used])[0]
        gaps = response.between - features.between @ coefficients
        of_levels = self.credibility[:, None] * gaps
        left = Values(gaps - of_levels, response.within - features.within @ coefficients)
        return Solution(of_levels, coefficients, left)

    def params(self, solution: Solution) -> Array:
        """A solution as coefficients of the design's columns."""
        params = self.features.recipes @ solution.of_features
        params[self.features.strata.levels] += solution.of_levels
        return params

    def misfit(self, solution: Solution) -> float:
        """The penalised sum of squares of the solution for one response."""
        penalty = self.penalties @ solution.of_features[:, 0] ** 2
        penalty += self.level_penalty * (solution.of_levels**2).sum()
        return float(self.inner(solution.residuals, solution.residuals)[0, 0] + penalty)

    def covariance(self, count: int) -> DiagonalPlusLowRank:
        """That of the levels and the first `count` features given the others, over σ²."""
        recipes, strata = self.features.recipes[:, :count], self.features.strata
        means = self.features.values.between[:, :count]
        placing = sparse.eye_array(recipes.shape[0], format="csc")[:, strata.levels]
        outer = recipes - placing * self.credibility @ means if len(strata.levels) else recipes
        own = strata.totals + self.level_penalty
        diagonal = placing @ np.divide(1, own, out=np.zeros(len(own)), where=own > 0)
        root = solve_triangle(self.triangle[:count, :count], np.eye(count))
        if sparse.issparse(outer) and sparse.issparse(means):
            return DiagonalPlusLowRank(diagonal, sparse.csr_array(outer), root @ root.T)
        return DiagonalPlusLowRank(diagonal, outer @ root, 1.0)

    def inner(self, left: Values, right: Values) -> Array:
        """The weighted inner products of the columns of each."""
        totals = self.features.strata.totals
        return left.between.T @ (totals[:, None] * right.between) + left.within.T @ right.within
