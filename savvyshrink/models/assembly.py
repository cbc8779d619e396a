"""Assembling the record of a fit to one least-squares problem."""

from functools import cache
from typing import Any

import numpy as np

from savvyshrink.estimators.apply import Estimate
from savvyshrink.inference.cov_types import Errors
from savvyshrink.inference.covariance import Covariance
from savvyshrink.inference.risk import sensitivity
from savvyshrink.moments.matrices import Array
from savvyshrink.moments.problem import Problem
from savvyshrink.results.record import Choice, Fit


def assemble(
    problem: Problem,
    estimate: Estimate,
    middle: Array | float,
    errors: Errors,
    scale: float,
    df_scale: float,
    unbounded: Array | None = None,
    **parts: Any,
) -> Fit:
    """The record of `estimate`. V has this `middle`, and a scale on `df_scale` degrees."""
    gram, params = problem.gram, estimate.params
    covariance = Covariance(
        gram=gram,
        middle=middle,
        shift=params - problem.b if estimate.recipe.shrinks else np.zeros(gram.size),
        unbounded=np.empty((gram.size, 0)) if unbounded is None else unbounded,
        exists=problem.df_resid > 0,
    )
    return Fit(
        choice=Choice.of(estimate.recipe),
        params=params,
        tuning=dict(estimate.shrinker.tuning),
        covariance=covariance,
        errors=errors,
        nobs=problem.nobs,
        df_resid=problem.df_resid,
        scale=scale,
        constant=problem.constant,
        sensitivity=cache(lambda: sensitivity(estimate, gram, df_scale)),
        **parts,
    )
