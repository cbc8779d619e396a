"""Shrinkage results in stargazer's tables."""

import math
from typing import Any

from stargazer.translators import register_class

from savvyshrink.results.glm import ShrinkageGLMResults
from savvyshrink.results.linear import ShrinkageOLSResults
from savvyshrink.results.regression import RegressionResults


def register() -> None:
    """Make ``Stargazer`` accept the results of `ShrinkageOLS` and `ShrinkageGLM`."""
    register_class(ShrinkageOLSResults, _linear_column)
    register_class(ShrinkageGLMResults, _column)


def _column(results: RegressionResults) -> dict[str, Any]:
    """What any fit shows, under stargazer's names."""
    table = results.summary_frame()
    return {
        "dependent_variable": results.model.endog_names,
        "cov_names": table.index,
        "cov_values": table["coef"],
        "cov_std_err": table["std_err"],
        "p_values": table["pvalue"],
        "conf_int_low_values": table["lower"],
        "conf_int_high_values": table["upper"],
        "nobs": results.nobs,
        "degree_freedom": results.df_model,
        "degree_freedom_resid": results.df_resid,
        # stargazer requires these two keys, and leaves their cells empty for None.
        "resid_std_err": None,
        "f_statistic": None,
    }


def _linear_column(results: ShrinkageOLSResults) -> dict[str, Any]:
    return _column(results) | {
        "r2": results.rsquared,
        "r2_adj": results.rsquared_adj,
        "resid_std_err": math.sqrt(results.scale),
        "f_statistic": results.fvalue,
        "f_p_value": results.f_pvalue,
    }
