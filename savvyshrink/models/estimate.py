"""Shrinking an estimate that comes with its covariance, but not its rows."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd

from savvyshrink.data import Dataset, from_names, made_up_names
from savvyshrink.errors import unknown
from savvyshrink.estimators.recipe import Recipe
from savvyshrink.estimators.table import OLS, find_method
from savvyshrink.inference.cov_types import CovType
from savvyshrink.inference.covariance import Covariance
from savvyshrink.inference.meat import Meat
from savvyshrink.linalg.matrices import Array, squared_norms
from savvyshrink.models.assembly import assemble_linear
from savvyshrink.models.base import ShrinkageModel
from savvyshrink.models.cross_products import read_pair
from savvyshrink.models.options import make_recipe
from savvyshrink.models.other_fits import OtherFit, read_fit
from savvyshrink.moments.given import from_estimate
from savvyshrink.moments.problem import Problem
from savvyshrink.results.base import ShrinkageResults
from savvyshrink.terms import Margin, Term

# These stand for the intercept where no fit says which it is.
INTERCEPT_NAMES = ("Intercept", "intercept", "const")
# What is left of a variance, or of a value, is only rounding if it is under this share of it.
DETERMINED = 1e-12


class EstimateResults(ShrinkageResults):
    """What `shrink` returns."""

    @property
    def nobs(self) -> float | None:
        """The number of rows that the estimate came from, if it is known."""
        return self.model.nobs

    @property
    def df_resid(self) -> float:
        """The residual degrees of freedom of the fit that was shrunk."""
        return self.model.df_resid

    def summary_frame(
        self, alpha: float = 0.05, eform: bool = False, terms: Any = None
    ) -> pd.DataFrame:
        frame = super().summary_frame(alpha, eform, terms)
        return frame.set_axis(self._index.take(super()._index.get_indexer(frame.index)))

    @property
    def _index(self) -> pd.Index:
        return super()._index if self.model.labels is None else self.model.labels.copy()


class ShrunkEstimate(ShrinkageModel):
    """The names of an estimate's coefficients, and the size of the fit that it came from.

    Its `labels` are the estimate's own index, of which the dataset's names are the text.
    """

    kind, results_class = "estimate", EstimateResults
    labels: pd.Index | None = None
    nobs: float | None = None
    df_resid = math.inf

    def with_dataset(self, dataset: Dataset) -> Self:
        return self._of(dataset, labels=self.labels, nobs=self.nobs, df_resid=self.df_resid)


def shrink(
    fitted: Any,
    method: str = "JS",
    *,
    cov: Any = None,
    keep: Any = None,
    free: Any = None,
    target: Any = None,
    restrictions: Any = None,
    standardize: bool = False,
    **options: Any,
) -> ShrinkageResults:
    """Shrink any estimate ``b ~ N(β, V)``, with V taken as known.

    The estimators run with ``Σ = V⁻¹`` and ``s² = 1``, and the prediction loss has ``Q = V⁻¹``.
    Tests and intervals are the fit's own, with its `use_t` and its degrees of freedom.

    Parameters
    ----------
    fitted : results, Series or array
        A fit by statsmodels, linearmodels or pyfixest, the result of ``get_margeff()``, anything
        else with `params` and `cov_params()` or `cov`, or the estimate itself. The intercept is
        the fit's constant column, or failing that a coefficient named "Intercept" or "const".
        Variances and dispersions stay as they are. Ordered thresholds, and the constants of several
        equations, move with the shrunk slopes.
    method : str
        Any but "LW", "QIS" and "POET", which need more than a covariance.
    cov : matrix or vector, optional
        V, or its diagonal: the squared standard errors. Required for a bare estimate.
    target : "mean", Series, dict or array, optional
        "mean" shrinks the estimates toward their own mean, weighted by their precisions.
    keep, free, restrictions, standardize, **options
        As for `ShrinkageOLS.fit`. An integer is a position, so name the label 7 as ``"7"``.

    Returns
    -------
    ShrinkageResults
    """
    other = read_fit(fitted, _as_matrix(cov))
    params, cov, labels = read_pair(other.params, other.cov, ("params", "cov"))
    names = other.names if len(other.names) == len(params) else made_up_names(len(params), None)
    names = names if labels is None else tuple(map(str, labels))
    dataset = from_names(names, labelled=labels is not None, response=other.response)
    constant = _named_constant(names) if other.constant is None else other.constant
    columns = [] if constant is None else np.flatnonzero(constant).tolist()

    working, aside = _working_covariance(params, cov, other, columns)
    problem = from_estimate(params, working, columns[0] if len(columns) == 1 else None)
    problem = replace(problem, constant=constant)
    toward_mean = isinstance(target, str)
    if toward_mean and target != "mean":
        raise ValueError(unknown("target", target, ["mean"]))
    if toward_mean and restrictions is not None:
        raise ValueError("Give target= or restrictions=, not both.")
    recipe = make_recipe(
        dataset,
        find_method(method, OLS),
        options,
        shrink,
        keep=keep,
        free=free,
        target=None if toward_mean else target,
        restrictions=restrictions,
        standardize=standardize,
    )
    recipe = replace(recipe, free=tuple(sorted({*recipe.free, *aside})))
    if toward_mean:
        problem, recipe = _toward_mean(problem, recipe, names)
    # V itself enters inference and risk, as the meat of a sandwich.
    gram, covariance = problem.gram, Covariance(problem.gram, 1.0)
    if working is not cov:
        covariance = Covariance(gram, 0.0, (Meat(gram.root, gram.whiten(gram.whiten(cov).T)),))
    cov_type = CovType(use_t=other.use_t, df=other.df_tests)
    fit = assemble_linear(problem, recipe, covariance, cov_type, 1.0, problem.terms)
    labels = None if labels is None else labels.copy(deep=True)
    model = ShrunkEstimate._of(dataset, labels=labels, nobs=other.nobs, df_resid=other.df_resid)
    return EstimateResults(model, fit)


def _named_constant(names: Sequence[str]) -> Array | None:
    at = next((at for at, name in enumerate(names) if name in INTERCEPT_NAMES), None)
    return None if at is None else np.eye(1, len(names), at)[0]


def _toward_mean(problem: Problem, recipe: Recipe, names: Sequence[str]) -> tuple[Problem, Recipe]:
    """Shrink toward the restriction that the estimates are equal, the intercept aside.

    They are also made the levels of one factor. So "auto" learns one variance for them all, and
    shrinks the noisy ones most, as a random-effects meta-analysis does.
    """
    size = len(names)
    is_pooled = ~recipe.set_aside(size) & (np.arange(size) != problem.intercept)
    if is_pooled.sum() < 2:
        raise ValueError("target='mean' needs at least two estimates to shrink.")
    differences = np.diff(np.eye(size)[is_pooled], axis=0)
    pooled = np.flatnonzero(is_pooled)
    columns = range(pooled[0], pooled[-1] + 1)
    levels = Margin("estimates", "factor", len(columns), pd.Index(names)[columns])
    factor = Term(levels.name, columns, (levels.name,), (levels,), design_width=size)
    return (
        replace(problem, terms=(factor,)),
        replace(recipe, restrictions=(differences, np.zeros(len(differences)))),
    )


def _as_matrix(cov: Any) -> Any:
    if isinstance(cov, pd.Series):
        return pd.DataFrame(np.diag(cov), cov.index, cov.index)
    return np.diag(cov) if np.ndim(cov) == 1 else cov


def _working_covariance(
    params: Array, cov: Array, other: OtherFit, constant: list[int]
) -> tuple[Array, set[int]]:
    """The covariance that the method sees, and the coefficients that it must leave free.

    The slopes are shrunk under their own block of it, and a free coefficient moves by its
    regression on them. So a nuisance parameter stays put once it is made independent of them.
    A coefficient that the slopes determine makes V singular, and its own variance, which neither
    step uses, can be raised until V is not.
    """
    nuisance = list(other.nuisance)
    following = sorted({*other.following, *constant})
    determined, explained = _determined(params, cov, following, nuisance)
    free = {*nuisance, *other.following, *determined}
    if not (nuisance or determined):
        return cov, free
    working = cov.copy()
    working[nuisance] = working[:, nuisance] = 0.0
    sizes = np.append(np.abs(cov[nuisance, nuisance]), explained)
    working[nuisance + determined, nuisance + determined] += np.where(sizes > 0, sizes, 1.0)
    return working, free


def _determined(
    params: Array, cov: Array, candidates: list[Any], nuisance: list[int]
) -> tuple[list[int], Array]:
    """Those candidates that have no variance given the slopes, and what the slopes explain."""
    if not candidates:
        return [], np.empty(0)
    slopes = np.setdiff1d(np.arange(len(cov)), candidates + nuisance)
    gram = from_estimate(np.zeros(len(slopes)), cov[np.ix_(slopes, slopes)], None).gram
    explained = squared_norms(gram.whiten(cov[np.ix_(slopes, candidates)]).T)
    variances = cov[candidates, candidates]
    rounding = DETERMINED * np.abs(variances) + (DETERMINED * params[candidates]) ** 2
    none_left = variances - explained <= rounding
    return np.compress(none_left, candidates).tolist(), explained[none_left]
