"""The contestants of the accuracy benchmark. Each maps a sample to coefficients."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
import pandas as pd
import statsmodels.api as sm
from glum import GeneralizedLinearRegressorCV
from sklearn.linear_model import BayesianRidge, LassoCV, LogisticRegressionCV, RidgeCV

import savvyshrink as ss

PUBLISHED = ("St", "DSh", "Sh", "SR", "GSR", "LSh", "SRR", "LW", "QIS")


@dataclass
class Sample:
    """Training rows, both as arrays with the intercept first and as a formula on a frame."""

    y: np.ndarray
    X: np.ndarray
    formula: str | None = None
    frame: pd.DataFrame | None = None
    family: sm.families.Family = field(default_factory=sm.families.Gaussian)
    offset: np.ndarray | None = None

    @cached_property
    def array_model(self):
        model, options = self._model
        return model(self.y, self.X, **options)

    @property
    def formula_model(self):
        model, options = self._model
        return model.from_formula(self.formula, self.frame, **options)

    @property
    def _model(self):
        if isinstance(self.family, sm.families.Gaussian):
            return ss.ShrinkageOLS, {}
        return ss.ShrinkageGLM, {"family": self.family, "offset": self.offset}


Fitter = Callable[[Sample], np.ndarray]


def ours(sample, **options):
    return np.asarray(sample.array_model.fit(**options).params)


def default(model):
    """The default fit, which has to converge on every sample."""
    results = model.fit()
    if not getattr(results, "converged", True):
        raise RuntimeError(f"A default fit stopped at {results.stop_reason!r}.")
    return np.asarray(results.params)


def on_standardised(estimator, sample, **fit_options):
    """Fit a peer on centred, unit-variance columns, and map its coefficients back."""
    columns = sample.X[:, 1:]
    mean, spread = columns.mean(axis=0), columns.std(axis=0)
    estimator.fit((columns - mean) / spread, sample.y, **fit_options)
    slopes = np.ravel(estimator.coef_) / spread
    return np.append(estimator.intercept_ - mean @ slopes, slopes)


def logistic_cv(sample):
    if not isinstance(sample.family, sm.families.Binomial):
        return np.full(sample.X.shape[1], np.nan)
    # Its default score, accuracy, would do much worse on deviance.
    estimator = LogisticRegressionCV(scoring="neg_log_loss", solver="newton-cholesky")
    return on_standardised(estimator, sample)


def glum_cv(sample):
    estimator = GeneralizedLinearRegressorCV(
        family=type(sample.family).__name__.lower(), l1_ratio=0, alphas=np.logspace(1, -4, 12)
    )
    return on_standardised(estimator, sample, offset=sample.offset)


SHRINKAGE: dict[str, Fitter] = {
    "auto, formula": lambda sample: default(sample.formula_model),
    "auto, arrays": lambda sample: default(sample.array_model),
    **{method: partial(ours, method=method) for method in ("RR", "JS", *PUBLISHED)},
}

LINEAR_FITTERS: dict[str, Fitter] = {
    "OLS": partial(ours, method="OLS"),
    **SHRINKAGE,
    **{f"{m}, standardized": partial(ours, method=m, standardize=True) for m in PUBLISHED},
    "RidgeCV": lambda sample: on_standardised(RidgeCV(np.logspace(-3, 4, 25)), sample),
    "LassoCV": lambda sample: on_standardised(LassoCV(alphas=30), sample),
    "BayesianRidge": lambda sample: on_standardised(BayesianRidge(), sample),
}

GLM_FITTERS: dict[str, Fitter] = {
    "ML": partial(ours, method="ML"),
    **SHRINKAGE,
    "LogisticRegressionCV": logistic_cv,
    "glum CV": glum_cv,
}
