"""Assembling the record of a fit to one least-squares problem."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from savvyshrink.data import Dataset
from savvyshrink.data.limits import MAX_FORMULA_COLUMNS, MAX_SMALLER_SIDE
from savvyshrink.estimators.apply import Estimate, estimate
from savvyshrink.estimators.recipe import Recipe
from savvyshrink.estimators.table import FIRTH, OLS
from savvyshrink.inference import risk
from savvyshrink.inference.cov_types import CovType
from savvyshrink.inference.covariance import Covariance
from savvyshrink.inference.posterior import posterior_covariance
from savvyshrink.linalg.matrices import Array, Operand
from savvyshrink.moments.dummies import LargeFactors, large_factors
from savvyshrink.moments.problem import Problem
from savvyshrink.results.record import Fit
from savvyshrink.rows.table import Table
from savvyshrink.rows.threads import blas_threads_for
from savvyshrink.terms import Term

T = TypeVar("T")


def deferred(columns: int, work: Callable[..., T], *args: Any) -> Callable[[], T]:
    """Work to do on first request, and only once, with the threads that a fit would use."""
    done: list[T] = []

    def result() -> T:
        if not done:
            with blas_threads_for(columns):
                done.append(work(*args))
        return done[0]

    return result


def blocked_factor(dataset: Dataset, recipe: Recipe) -> LargeFactors | None:
    """The dummies to give a block of their own, if there are many and the recipe allows it."""
    width, terms = dataset.width, dataset.formula_terms
    if not terms:
        return None
    # Firth's penalty needs each row's leverage, which iteration does not give.
    may_iterate = recipe.method is not FIRTH
    factor = large_factors([term for term in terms if recipe.suits(term)], may_iterate)
    dense, nobs = _dense_columns(width, factor), rows_at_most(dataset)
    if dense > MAX_FORMULA_COLUMNS or min(nobs, dense) > MAX_SMALLER_SIDE:
        left = [term for term in terms if not (factor and term in factor.terms)]
        widest = max(left, key=lambda term: len(term.columns))
        advice = "Merge its rare levels" + (", or absorb both factors." if may_iterate else ".")
        if not recipe.suits(widest):
            advice = "The default method takes any number of levels; so do absorb= and free=."
        raise ValueError(
            f"{recipe.method.name} would need a square matrix over {dense:,} columns, but the "
            f"limit is {MAX_SMALLER_SIDE:,}. Their widest term is {widest.name!r}. {advice}"
        )
    # With more columns than rows even without the factor, the rows are the smaller side.
    return None if dense >= nobs and width <= MAX_FORMULA_COLUMNS else factor


def rows_at_most(dataset: Dataset) -> float:
    """The number of rows, if it is known without a pass."""
    return len(rows.y) if isinstance(rows := dataset.rows, Table) else math.inf


def square_side(width: int, nobs: float, factor: LargeFactors | None) -> int:
    """The size of matrix by which to judge BLAS's threads."""
    return int(min(_dense_columns(width, factor), nobs))


def _dense_columns(width: int, factor: LargeFactors | None) -> int:
    return width - sum(len(term.columns) for term in factor.terms) if factor else width


def deferring(problem: Problem) -> Callable[..., Callable[[], Any]]:
    """`deferred`, for work on this problem."""
    return partial(deferred, square_side(problem.gram.size, problem.nobs, problem.factor))


def assemble(
    problem: Problem,
    found: Estimate,
    covariance: Covariance,
    cov_type: CovType,
    scale: float,
    df_scale: float,
    unbounded: Operand | None = None,
    sensitivity: Callable[[], risk.Sensitivity] | None = None,
    terms: Sequence[Term] = (),
    **parts: Any,
) -> Fit:
    """The record of an estimate, given the unshrunk one's covariance.

    Its scale has `df_scale` degrees of freedom. `unbounded` are the directions of separation,
    and `sensitivity` takes the place of the estimate's own. `terms` are for the table of
    what was tuned, if the problem has none.
    """
    recipe, shown = found.recipe, problem.n_shown
    later = deferring(problem)
    slopes = sensitivity or later(risk.sensitivity, found, df_scale)
    has_prior = recipe.shrinks and recipe.method.has_prior
    own = replace(
        covariance,
        shift=found.params - problem.b if recipe.shrinks else None,
        unbounded=unbounded,
        adds_unbounded=recipe.shrinks or cov_type.is_robust,
    )
    return Fit(
        recipe=recipe if recipe.shrinks else Recipe(recipe.method),
        params=found.params,
        covariance=own,
        cov_type=cov_type,
        nobs=problem.nobs,
        df_resid=problem.df_resid,
        scale=scale,
        constant=problem.constant,
        undetermined=found.undetermined,
        find_tuning=later(found.tuning, terms or problem.terms),
        posterior=later(posterior_covariance, found, covariance, scale) if has_prior else None,
        risks=later(lambda: risk.assess(own, slopes(), problem.nobs, shown)),
        jacobian=later(lambda: risk.tabulate(own, slopes(), shown)),
        **parts,
    )


def assemble_linear(
    problem: Problem,
    recipe: Recipe,
    covariance: Covariance,
    cov_type: CovType,
    scale: float | None = None,
    terms: Sequence[Term] = (),
    **of_params: Callable[[Array], Any],
) -> Fit:
    """Apply a recipe, and record it, where the unshrunk fit belongs to the same problem.

    `of_params` are the deferred parts of the record that are functions of the coefficients.
    """
    found = estimate(problem, recipe)
    later = deferring(problem)
    scale = found.scale if scale is None else scale
    covariance = covariance if covariance.meat else replace(covariance, scale=scale)
    parts: dict[str, Any] = {name: later(find, found.params) for name, find in of_params.items()}
    if recipe.shrinks:
        plain = Recipe(OLS)
        parts["unshrunk"] = later(
            lambda: assemble_linear(problem, plain, covariance, cov_type, scale, terms, **of_params)
        )
    df_scale = problem.df_resid
    return assemble(problem, found, covariance, cov_type, scale, df_scale, terms=terms, **parts)
