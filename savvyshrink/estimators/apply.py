"""Applying a recipe to a problem."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator, gmres

from savvyshrink.estimators.auto.groups import make_groups
from savvyshrink.estimators.auto.mixed_model import Link, MixedModel
from savvyshrink.estimators.auto.pooling import pool
from savvyshrink.estimators.belief import Belief
from savvyshrink.estimators.nuisance import nuisance
from savvyshrink.estimators.recipe import Recipe
from savvyshrink.estimators.reduction import Reduction, partial_out
from savvyshrink.estimators.shrinker import Shrinker, no_feedback, unchanged
from savvyshrink.estimators.wide import after_ridge, ridge_start
from savvyshrink.linalg.matrices import Array
from savvyshrink.moments.problem import Problem
from savvyshrink.terms import Term

# Options that hold one value, or row of values, per column of the design.
PER_COLUMN_OPTIONS = ("direction", "directions")


@dataclass(frozen=True)
class Estimate:
    """A recipe's coefficients, and how they depend on the unshrunk ones.

    Attributes
    ----------
    params : ndarray
    recipe : Recipe
    problem : Problem
        With b less the point that it is shrunk toward.
    shrinker : Shrinker
    rerun : callable
        Gives the shrinker of a problem that differs only in b or s².
    undetermined : ndarray of bool
        The coefficients that neither the data nor a term's prior settle.
    """

    params: Array
    recipe: Recipe
    problem: Problem
    shrinker: Shrinker
    rerun: Callable[[Problem], Shrinker]
    undetermined: Array

    @property
    def warm(self) -> Array | None:
        """A start for the estimate of a similar problem."""
        return self.shrinker.warm

    @property
    def scale(self) -> float:
        """s², or where least squares leaves no residuals, a shrunk fit's measure of the noise."""
        problem = self.problem
        if problem.df_resid > 0:
            return problem.scale
        if self.shrinker.scale is not None:
            return self.shrinker.scale
        reduction = partial_out(problem, *nuisance(problem, self.recipe, centred=True), scale=True)
        return ridge_start(reduction.pose(problem))[1].scale if reduction.gram.rank else np.nan

    def belief(self) -> Belief | None:
        """The posterior, if the method has a prior."""
        return self._belief

    def tuning(self, terms: Sequence[Term]) -> dict[str, Any]:
        """What the method chose, and if it has a prior, a table of that by term."""
        table = {} if self._belief is None else {"terms": self._belief.by_term(terms)}
        return {**self.shrinker.tuning, **table}

    def at_scale(self, ratio: float) -> "Estimate":
        """The same coefficients, with the derivative that `ratio` times s² would give."""
        if self.shrinker.feedback is no_feedback:
            return self
        problem = replace(self.problem, scale=ratio * self.problem.scale)
        return replace(self, problem=problem, shrinker=self.rerun(problem))

    def under_same_penalty(self, other: Problem) -> Array:
        """The coefficients that minimise another problem's squares plus this estimate's penalty.

        They are this smoother's for some other b: the one that leaves them the same score here as
        they have there.
        """
        gram, centre = self.problem.gram, self.recipe.centre(len(self.params))
        centre = np.zeros(gram.size) if centre is None else centre

        def shrunk(effects: Array) -> Array:
            return self.shrinker(gram.least_squares(effects))

        def carried(v: Array) -> Array:
            return gram.whiten(gram.solve(other.gram.dot(v)))

        def multiply(effects: Array) -> Array:
            return effects - gram.whiten(params := shrunk(effects)) + carried(params)

        system = LinearOperator((gram.rank, gram.rank), multiply, dtype=float)
        effects = gmres(system, carried(other.b - centre), rtol=1e-12, restart=200, maxiter=2)[0]
        return centre + shrunk(effects)

    def derivatives(self, directions: Array) -> tuple[Array, Array]:
        """``J directions``, where ``J = ∂(estimate − b)/∂b``: whole, and with the tuning held."""
        held = self.shrinker.smoother(directions) - directions
        if self.shrinker.feedback:
            return held + self.shrinker.feedback(directions), held
        whole = np.column_stack([self._central_difference(v) for v in directions.T])
        return whole - directions, held

    @cached_property
    def _belief(self) -> Belief | None:
        if not self.recipe.method.has_prior:
            return None
        return self.shrinker.belief() if self.shrinker.belief else Belief.flat(self.problem.gram)

    def _central_difference(self, direction: Array) -> Array:
        problem = self.problem
        # A small fraction of a standard error, or of the signal where there is no noise.
        noise = problem.scale or problem.excess(0 * problem.b) or 1.0
        step = 1e-5 * np.sqrt(noise / (problem.excess(problem.b + direction) or 1.0))
        ends = [problem.b + step * direction, problem.b - step * direction]
        high, low = (self.rerun(replace(problem, b=b))(b) for b in ends)
        return (high - low) / (2 * step)


def estimate(
    problem: Problem,
    recipe: Recipe,
    warm: Array | None = None,
    link: Link | None = None,
) -> Estimate:
    """Shrink ``b − target``, leaving alone whatever the recipe sets aside.

    A GLM's step passes the last step's `warm`, and its `link`.
    """
    if not recipe.shrinks:
        rerun, shrinker = lambda _: unchanged(), unchanged()
        return Estimate(problem.b, recipe, problem, shrinker, rerun, ~problem.gram.identified)
    centre = recipe.centre(problem.gram.size)
    problem = problem if centre is None else replace(problem, b=problem.b - centre)
    rerun, undetermined = _prepare(problem, recipe, warm, link)
    shrinker = rerun(problem)
    params = shrinker(problem.b) if centre is None else shrinker(problem.b) + centre
    return Estimate(params, recipe, problem, shrinker, rerun, undetermined)


def _prepare(
    problem: Problem, recipe: Recipe, warm: Array | None, link: Link | None
) -> tuple[Callable[[Problem], Shrinker], Array]:
    """The work that does not depend on the response: the function that does the rest."""
    method, gram = recipe.method, problem.gram
    from_ridge = method.needs_ols and problem.df_resid == 0
    scale = recipe.standardize or method.standardizes or from_ridge
    is_free, directions = nuisance(problem, recipe, centred=scale or method.frees_intercept)
    if method.pools and (groups := make_groups(problem, is_free)):
        model = MixedModel.of(problem, groups, is_free, directions, link)
        return partial(pool, model, partial(_run, recipe), warm), model.undetermined
    if not (scale or is_free.any() or directions.size):
        return lambda posed: _run(recipe, None, _identified(posed)), ~gram.identified
    reduction = partial_out(problem, is_free, directions, scale)
    if scale and link and link.first:
        reduction = reduction.in_units(partial_out(link.first, is_free, directions, scale).units)

    def shrink(posed: Problem) -> Shrinker:
        return reduction.lift(_run(recipe, reduction, reduction.pose(posed)), gram)

    return shrink, ~gram.identified


def _identified(problem: Problem) -> Problem:
    gram = problem.gram
    return problem if gram.full_rank else replace(problem, b=gram.project(problem.b))


def _run(recipe: Recipe, reduction: Reduction | None, problem: Problem) -> Shrinker:
    gram = problem.gram
    if not gram.rank:
        return replace(unchanged(), belief=lambda: Belief.flat(gram))
    options = dict(recipe.options)
    for name in PER_COLUMN_OPTIONS:
        if reduction and isinstance(options.get(name), np.ndarray):
            options[name] = options[name][reduction.columns]
    estimator = partial(recipe.method.estimator, **options)
    from_ridge = recipe.method.needs_ols and problem.df_resid == 0
    shrinker = after_ridge(problem, estimator) if from_ridge else estimator(problem)
    if reduction or gram.full_rank:
        return shrinker
    smoother, feedback = shrinker.smoother, shrinker.feedback
    if feedback and feedback is not no_feedback:
        shrinker = replace(shrinker, feedback=lambda v: feedback(gram.project(v)))
    return replace(shrinker, smoother=lambda v: smoother(gram.project(v)))
