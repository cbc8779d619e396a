"""The default estimator: adaptive ridge regressions, averaged by their evidence."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from savvyshrink.estimators.evidence import Priors, weigh_priors
from savvyshrink.estimators.features import Features, make_features
from savvyshrink.estimators.relevance import Relevance, judge_relevance
from savvyshrink.estimators.shrinker import Shrinker, unchanged
from savvyshrink.moments.matrices import Array
from savvyshrink.moments.problem import Problem

# Residuals under this share of the explained sum of squares are rounding: the fit is exact.
EXACT = 1e-24
# Eigenvalues under this share of the largest are rounding, and may have come out negative.
EIGENVALUE_FLOOR = 1e-15


def auto(problem: Problem) -> Shrinker:
    """The posterior mean under a prior that is fitted to the data.

    With ``Σ = R'R``, the effects ``u = Rb`` have independent noise of variance σ². Their signal
    is given the covariance ``σ²(slope · ZDZ' + even · I)``, where Z holds the features and the
    diagonal D their relevance. Along the eigenvectors of ``ZDZ'`` the estimate keeps the share

        1 − E[1/(1 + slope · λ + even)]

    of u. The expectation is over the posterior of the two scalars.
    """
    effects = problem.gram.root @ problem.b
    explained = float(effects @ effects)
    if problem.scale <= EXACT * explained and (problem.df_resid > 0 or explained == 0):
        return unchanged(shrinkage=0.0)
    features = make_features(problem.gram, problem.terms)
    relevance = judge_relevance(problem, features, effects)
    weighted = features.root * np.sqrt(relevance.variances)
    values, vectors = np.linalg.eigh(weighted @ weighted.T)
    values = np.maximum(values, EIGENVALUE_FLOOR * values[-1])
    z = effects @ vectors
    priors = weigh_priors(problem, values, z)
    posterior = Posterior(problem, features, relevance, values, vectors, z, priors)
    tuning = {"shrinkage": float(posterior.removed.mean())}
    return Shrinker(posterior.smooth, posterior.feedback, tuning)


@dataclass(frozen=True)
class Posterior:
    """The average over priors, along the eigenvectors of ``ZDZ'``, where u has components z."""

    problem: Problem
    features: Features
    relevance: Relevance
    values: Array
    vectors: Array
    z: Array
    priors: Priors

    @cached_property
    def removed(self) -> Array:
        """The share taken from each component."""
        return self.priors.weights @ self.priors.removed

    @cached_property
    def loadings(self) -> Array:
        """The features' components, (rank, q)."""
        return self.vectors.T @ self.features.root

    @property
    def is_wide(self) -> bool:
        """Whether it is left to the prior to choose among coefficients that fit alike."""
        return self.problem.gram.size >= self.problem.nobs

    def smooth(self, b: Array) -> Array:
        """The estimate from each column of `b`, with the priors and their weights held fixed."""
        gram = self.problem.gram
        z = self.vectors.T @ (gram.root @ b)
        taken = self.removed[:, None] * z
        if self.is_wide:
            return self._params(z - taken, self._likeliest(z - taken))
        return gram.project(b) - gram.least_squares(self.vectors @ taken)

    def feedback(self, db: Array) -> Array:
        """The change in the estimate that comes through the relevances and the weights."""
        du = self.problem.gram.root @ db
        dd = self.relevance.derivative(du)
        by_z, by_relevance = self._slopes
        fit = by_z @ (self.vectors.T @ du) + by_relevance @ dd
        if not self.is_wide:
            return self.problem.gram.least_squares(self.vectors @ fit)
        # A change in relevance also moves a given fit from some features to others.
        moved = ((1 - self.removed) * self.z / self.values @ self.loadings)[:, None] * dd
        return self._params(fit, moved + self._likeliest(fit - self.loadings @ moved))

    @cached_property
    def _slopes(self) -> tuple[Array, Array]:
        """The derivatives of the fitted components in z through the weights, and in D."""
        priors, loadings = self.priors, self.loadings
        weights, slope = priors.weights[:, None], priors.slope[:, None]
        precision = priors.precision[:, None]
        residuals = priors.removed * self.z
        pull = residuals @ loadings
        # A prior that gains evidence draws the fit toward its own.
        toward = (weights * (self.removed * self.z - residuals)).T
        evidence_by_z = -precision * residuals
        evidence_by_relevance = slope * (precision * pull**2 - priors.removed @ loadings**2) / 2
        direct = loadings * ((weights * slope * priors.removed).T @ pull)
        return toward @ evidence_by_z, direct + toward @ evidence_by_relevance

    def _likeliest(self, fit: Array) -> Array:
        """Of the features' coefficients that give these components, the likeliest under D."""
        dual = self.vectors @ (fit / self.values[:, None])
        return self.relevance.variances[:, None] * (self.features.root.T @ dual)

    def _params(self, fit: Array, coefficients: Array) -> Array:
        """The features' coefficients as the design's, corrected for rounding to give `fit`."""
        gram, params = self.problem.gram, self.features.to_params(coefficients)
        return params + gram.least_squares(self.vectors @ fit - gram.root @ params)
