"""Shrinkage results in stargazer's tables."""

import math
from typing import Any

from stargazer.translators import register_class

from savvyshrink.models.estimate import EstimateResults
from savvyshrink.results.linear import ShrinkageOLSResults
from savvyshrink.results.regression import RegressionResults


def register() -> None:
    """Make ``Stargazer`` accept the results of `ShrinkageOLS`, `ShrinkageGLM` and `shrink`."""
    register_class(ShrinkageOLSResults, _linear_column)
    register_class(RegressionResults, _column)
    register_class(EstimateResults, _column)


def _column(results: RegressionResults | EstimateResults) -> dict[str, Any]:
    """What any fit shows, under stargazer's names. Stars and intervals are the unshrunk fit's."""
    table = results.summary_frame().set_axis(list(results.model.dataset.names))
    return {
        "dependent_variable": results.model.endog_names,
        "cov_names": table.index,
        "cov_values": table["coef"],
        "cov_std_err": table["std_err"],
        "p_values": table["pvalue"],
        "conf_int_low_values": table["lower"],
        "conf_int_high_values": table["upper"],
        "nobs": results.nobs,
        # stargazer requires these two keys, and leaves their cells empty for None.
        "resid_std_err": None,
        "f_statistic": None,
    }


def _linear_column(results: ShrinkageOLSResults) -> dict[str, Any]:
    # stargazer prints one number as the degrees of freedom of both the F test's denominator and
    # the residual error. With clusters they differ, and the residual error gives way.
    df_slopes, df_test = results._overall.df, results.df_resid_inference
    return _column(results) | {
        "degree_freedom": df_slopes,
        "degree_freedom_resid": df_test,
        "r2": results.rsquared,
        "r2_adj": results.rsquared_adj,
        "resid_std_err": math.sqrt(results.scale) if df_test == results.df_resid else None,
        "f_statistic": results.fvalue if df_slopes else None,
        "f_p_value": results.f_pvalue,
    }
