"""Results of a linear model."""

from functools import cached_property
from typing import Any

import numpy as np

from savvyshrink.data.dataset import UnseenChoice
from savvyshrink.linalg.matrices import Array
from savvyshrink.results import foreign, hypotheses
from savvyshrink.results.prediction import Prediction, describe_link, interval
from savvyshrink.results.regression import RegressionResults


class ShrinkageOLSResults(RegressionResults):
    """What `ShrinkageOLS.fit` returns."""

    baseline = "OLS"

    @property
    def resid(self) -> Any:
        """The response less the fitted values."""
        foreign.refuse_shrunk_residuals(foreign.reader(), self.record.unshrunk is not None)
        params = self.record.params
        return self._per_row(lambda block: block.y - block.x @ params)

    @property
    def ssr(self) -> float:
        """The weighted residual sum of squares at `params`."""
        foreign.refuse_shrunk_residuals(foreign.reader(), self.record.unshrunk is not None)
        return self.deviance

    @property
    def fvalue(self) -> float:
        """The unshrunk fit's Wald F that all the slopes are zero, absorbed effects aside."""
        chi2, df = self._overall
        return chi2 / df if df else np.nan

    @property
    def f_pvalue(self) -> float:
        """The p-value of `fvalue`."""
        return float(hypotheses.as_results(self._overall, self._evidence, use_f=True).pvalue)

    def predict(self, exog: Any = None, unseen: UnseenChoice = "raise") -> Any:
        """Predict each row of `exog`, or of the training data. A missing value gives NaN.

        A level that the fit has not seen is an error. With ``unseen="average"`` it counts as the
        average of the factor's levels, and with ``"nan"`` as missing. A dict, such as
        ``{"postcode": "average"}``, covers only the factors or columns that it names.
        """
        return self._predict(np.asarray, exog, unseen)

    def get_prediction(
        self, exog: Any = None, weights: Any = None, unseen: UnseenChoice = "raise"
    ) -> Prediction:
        """Predict, with intervals for the mean and for an observation of the given weight.

        The interval for an `unseen` level includes the spread of the factor's levels.
        """
        return self._prediction(_with_observations, exog, unseen, weights=weights)

    @cached_property
    def _overall(self) -> hypotheses.JointTest:
        fit = self._evidence
        if self._shown == self._size:
            return hypotheses.JointTest(*fit.covariance.overall(fit.params, fit.constant))
        slopes = [at for term in self._terms if term.margins for at in term.columns]
        return hypotheses.columns_test(fit, slopes)

    def _header(self) -> tuple[dict[str, str], dict[str, str]]:
        uncentred = "" if self.k_constant else " (uncentered)"
        return self._describe(), {
            f"R-squared{uncentred}": f"{self.rsquared:.3f}",
            f"Adj. R-squared{uncentred}": f"{self.rsquared_adj:.3f}",
            "F-statistic": f"{self.fvalue:.4g}",
            "Prob (F-statistic)": f"{self.f_pvalue:.3g}",
            **self._criteria(),
        }


def _with_observations(
    mean: Array, variance: Array, noise: Array, critical: float
) -> dict[str, Array]:
    observations = interval("obs", mean, variance + noise, critical)
    return describe_link(mean, variance, noise, critical) | observations
