"""Shrinking an estimate that comes with its covariance, but not its rows."""

import math
from typing import Any

import numpy as np
import pandas as pd

from savvyshrink import design
from savvyshrink.estimators.table import OLS, find_method
from savvyshrink.inference.cov_types import Errors
from savvyshrink.models.assembly import assemble_linear
from savvyshrink.models.base import ShrinkageModel
from savvyshrink.models.cross_products import name_columns, read_pair
from savvyshrink.models.options import make_recipe
from savvyshrink.moments.given import from_estimate
from savvyshrink.results.base import ShrinkageResults

INTERCEPT_NAMES = ("Intercept", "intercept", "const")


class ShrunkEstimate(ShrinkageModel):
    """The names of an estimate's coefficients, which is all the model that `shrink` has."""

    kind, results_class = "estimate", ShrinkageResults


def shrink(
    fitted: Any,
    method: str = "JS",
    *,
    cov: Any = None,
    keep: Any = None,
    target: Any = None,
    standardize: bool = False,
    **options: Any,
) -> ShrinkageResults:
    """Shrink any estimate ``b ~ N(β, V)``, with V taken as known.

    The estimators run with ``Σ = V⁻¹`` and ``s² = 1``, and the prediction loss has ``Q = V⁻¹``.

    Parameters
    ----------
    fitted : results, Series or array
        Anything with `params` and `cov_params()` (or linearmodels' `cov`), or the estimate itself.
        A coefficient named "Intercept" or "const" is treated as the intercept.
    method : str
        Any but "LW", "QIS" and "POET", which need more than a covariance.
    cov : matrix or vector, optional
        V, or its diagonal: the squared standard errors. Required for a bare estimate.
    keep, target, standardize, **options
        As for `ShrinkageOLS.fit`.

    Returns
    -------
    ShrinkageResults
    """
    is_results = not isinstance(fitted, pd.Series) and hasattr(fitted, "params")
    params = fitted.params if is_results else fitted
    if cov is None and not is_results:
        raise ValueError("Pass a fitted model, or give the estimate's covariance as cov=.")
    if cov is None:
        cov = fitted.cov_params() if hasattr(fitted, "cov_params") else fitted.cov
    elif isinstance(cov, pd.Series):
        cov = pd.DataFrame(np.diag(cov), cov.index, cov.index)
    elif np.ndim(cov) == 1:
        cov = np.diag(cov)
    params, cov, labels = read_pair(params, cov, ("params", "cov"))

    # statsmodels results whose params are a bare array keep the names on their model.
    names = getattr(getattr(fitted, "model", None), "exog_names", None) or ()
    dataset = name_columns(labels, len(params), intercept=None)
    if labels is None and len(names) == len(params):
        dataset = design.from_names(names, labelled=False)
    intercept = next((at for at, name in enumerate(dataset.names) if name in INTERCEPT_NAMES), None)
    model = ShrunkEstimate._of(dataset)
    problem = from_estimate(params, cov, intercept)
    chosen = find_method(method, OLS)
    recipe = make_recipe(model.dataset, chosen, options, keep, target, standardize, shrink)
    errors = Errors("nonrobust", use_t=False, df=math.inf)
    return ShrinkageResults(model, assemble_linear(problem, recipe, 1.0, errors, scale=1.0))
