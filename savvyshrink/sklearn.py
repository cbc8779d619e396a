"""scikit-learn estimators. They need the ``sklearn`` extra."""

from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import special
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, assert_all_finite
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from savvyshrink.data import Extras, from_arrays
from savvyshrink.estimators.table import OLS, find_method
from savvyshrink.families.family import Family
from savvyshrink.families.support import REAL_LINE
from savvyshrink.linalg.matrices import Array
from savvyshrink.models.glm import ShrinkageGLM
from savvyshrink.models.linear import ShrinkageOLS

__all__ = ["ShrinkageClassifier", "ShrinkageRegressor"]

# Other linear fits are done with the rows when `fit` returns.
REREAD_ROWS = ("LW", "POET")


class _ShrinkageEstimator(BaseEstimator):
    """What both estimators share: the parameters of a fit, and the design with its intercept."""

    def __init__(
        self,
        method: str = "auto",
        *,
        fit_intercept: bool = True,
        keep: Any = None,
        free: Any = None,
        standardize: bool = False,
        fit_options: Mapping[str, Any] | None = None,
    ) -> None:
        self.method = method
        self.fit_intercept = fit_intercept
        self.keep = keep
        self.free = free
        self.standardize = standardize
        self.fit_options = fit_options

    @property
    def results_(self) -> Any:
        """The fit, with its summary, inference and risk, but without the training rows."""
        check_is_fitted(self)
        # What the summary needs of the rows costs more than the fit, so it waits until now.
        if self._results.model.dataset.rows is not None:
            self._results.remove_data()
        return self._results

    def __getstate__(self) -> dict[str, Any]:
        """Fitted estimators get pickled and shipped, and must not take the rows with them."""
        state = dict(super().__getstate__())
        if state.pop("_results", None):
            state["results_"] = self.results_
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        renamed = {"_results" if name == "results_" else name: v for name, v in state.items()}
        if "free" not in state:
            # Before there was free=, keep= had its meaning.
            renamed |= {"free": state["keep"], "keep": None}
        super().__setstate__(renamed)

    def _read(self, X: Any, y: Any, **options: Any) -> tuple[Array, Array]:
        # The model looks for missing values itself, in a pass that it makes anyway.
        return validate_data(self, X, y, ensure_min_samples=2, ensure_all_finite=False, **options)

    def _fit(self, x: Array, y: Array, family: Any, weights: Array | None) -> tuple[Array, float]:
        """Fit the model, and return its slopes and intercept."""
        try:
            model = self._model(x, y, family, weights)
        except ValueError:
            # Its advice on missing values is for callers of the model.
            assert_all_finite(x, input_name="X")
            raise
        with model.dataset.reading():
            self._results = model.fit(
                self.method,
                keep=self._features(self.keep, "keep"),
                free=self._features(self.free, "free"),
                standardize=self.standardize,
                **(self.fit_options or {}),
            )
            if isinstance(model, ShrinkageOLS):
                _ = self._results.llf  # The last that it needs of the rows.
        params = np.array(self._results.params)
        return (params[:-1], float(params[-1])) if self.fit_intercept else (params, 0.0)

    def _model(
        self, x: Array, y: Array, family: Any, weights: Array | None
    ) -> ShrinkageOLS | ShrinkageGLM:
        if not Family.of(family).is_linear:
            return ShrinkageGLM(y, self._copy(x), family, var_weights=weights)
        if find_method(self.method, OLS).name in REREAD_ROWS or len(x) <= x.shape[1]:
            return ShrinkageOLS(y, self._copy(x), weights)
        # A copy would take up to as long as the fit.
        dataset = from_arrays(
            y,
            self._named(x),
            support=REAL_LINE,
            extras=Extras(weights=weights),
            add_constant=bool(self.fit_intercept),
        )
        return ShrinkageOLS._of(dataset)

    def _linear_predictor(self, X: Any) -> Array:
        check_is_fitted(self)
        return validate_data(self, X, reset=False) @ np.ravel(self.coef_) + self.intercept_

    def _copy(self, x: Array) -> Array | pd.DataFrame:
        """The design, with the intercept last, out of reach of later edits to X."""
        return self._named(np.column_stack([x, np.ones((len(x), int(bool(self.fit_intercept))))]))

    def _named(self, design: Array) -> Array | pd.DataFrame:
        if not hasattr(self, "feature_names_in_"):
            return design
        names = [*self.feature_names_in_, "const"][: design.shape[1]]
        return pd.DataFrame(design, columns=names, copy=False)

    def _features(self, chosen: Any, option: str) -> list[Any] | None:
        """Names and positions, with positions counted in X, which has no intercept."""
        if chosen is None:
            return None
        items: list[Any] = [chosen] if np.isscalar(chosen) else list(chosen)
        count = self.n_features_in_
        for item in filter(_is_position, items):
            if not -count <= item < count:
                raise ValueError(f"{option} has position {item}, but X has {count} features.")
        return [item % count if _is_position(item) else item for item in items]


class ShrinkageRegressor(RegressorMixin, _ShrinkageEstimator):
    """A shrunk linear model or GLM, as a scikit-learn regressor.

    Parameters
    ----------
    method : str
        As for `ShrinkageOLS.fit`.
    family : str or statsmodels family
        As for `ShrinkageGLM`.
    fit_intercept : bool
        Add a last column of ones, named "const".
    keep : str or list, optional
        The names or positions of features whose coefficients are the unshrunk fit's.
    free : str or list, optional
        Those of features that have no prior, and are refitted given the shrunk rest.
    standardize : bool
        Apply the method to centred, unit-variance features, and leave the intercept free.
    fit_options : dict, optional
        Anything else for the model's ``fit``, such as ``{"variant": "savvySh"}``.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
    intercept_ : float
    results_ : ShrinkageOLSResults or ShrinkageGLMResults
        The fit, with its summary, inference and risk, but without the training rows.
    """

    def __init__(
        self,
        method: str = "auto",
        *,
        family: Any = "gaussian",
        fit_intercept: bool = True,
        keep: Any = None,
        free: Any = None,
        standardize: bool = False,
        fit_options: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(
            method,
            fit_intercept=fit_intercept,
            keep=keep,
            free=free,
            standardize=standardize,
            fit_options=fit_options,
        )
        self.family = family

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. Weights are relative: multiplying them all by a number changes nothing."""
        x, y = self._read(X, y, y_numeric=True)
        weights = _read_weights(sample_weight, y)
        self.coef_, self.intercept_ = self._fit(x, y, self.family, weights)
        return self

    def predict(self, X: Any) -> Array:
        """The mean of each row."""
        eta = self._linear_predictor(X)
        model = self._results.model
        return model.irls_family.predict(eta) if isinstance(model, ShrinkageGLM) else eta

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = Family.of(self.family).support.low >= 0
        return tags


class ShrinkageClassifier(ClassifierMixin, _ShrinkageEstimator):
    """Shrunk logistic regression, as a scikit-learn classifier for two classes.

    Parameters
    ----------
    method, fit_intercept, keep, free, standardize, fit_options
        As for `ShrinkageRegressor`.

    Attributes
    ----------
    classes_ : ndarray of shape (2,)
        The model is of the probability of the second.
    coef_ : ndarray of shape (1, n_features)
    intercept_ : ndarray of shape (1,)
    results_ : ShrinkageGLMResults
        The fit, with its summary, inference and risk, but without the training rows.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. Weights are relative: multiplying them all by a number changes nothing."""
        x, y = self._read(X, y)
        weights = _read_weights(sample_weight, y)
        self.classes_, codes = _two_classes(y, weights)
        slopes, intercept = self._fit(x, codes, "binomial", weights)
        self.coef_, self.intercept_ = slopes[None, :], np.array([intercept])
        return self

    def decision_function(self, X: Any) -> Array:
        """The log-odds of the second class."""
        return self._linear_predictor(X)

    def predict_proba(self, X: Any) -> Array:
        """The probabilities of the two classes, in the order of `classes_`."""
        return special.expit(np.outer(self.decision_function(X), [-1, 1]))

    def predict(self, X: Any) -> Array:
        """The likelier class."""
        is_second = self.decision_function(X) > 0
        return self.classes_[is_second.astype(int)]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


def _read_weights(sample_weight: Any, y: Array) -> Array | None:
    """Scaled to average 1 over the rows that have any, so that each is one row of evidence."""
    if sample_weight is None:
        return None
    if isinstance(sample_weight, Real):
        sample_weight = np.full(len(y), sample_weight)
    weights = column_or_1d(sample_weight, dtype=float)
    check_consistent_length(y, weights)
    assert_all_finite(weights, input_name="sample_weight")
    if (weights < 0).any():
        raise ValueError("sample_weight has negative values.")
    if not weights.any():
        raise ValueError("sample_weight is zero on every row.")
    return weights / weights[weights > 0].mean()


def _is_position(item: Any) -> bool:
    return isinstance(item, Integral) and not isinstance(item, bool)


def _two_classes(y: Array, weights: Array | None) -> tuple[Array, Array]:
    """The sorted labels, and y as 0 and 1."""
    check_classification_targets(y)
    classes, codes = np.unique(y, return_inverse=True)
    if len(classes) != 2:
        found = "one class" if len(classes) == 1 else f"{len(classes)} classes"
        raise ValueError(f"Only binary classification is supported, but y has {found}.")
    if not np.bincount(codes, weights).all():
        raise ValueError("Both classes need some weight, but one has only zeros in sample_weight.")
    return classes, codes
