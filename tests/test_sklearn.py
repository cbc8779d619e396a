"""The scikit-learn estimators."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import statsmodels.api as sm
from samples import SHRINKING, assert_close, survey

import savvyshrink as ss

pytest.importorskip("sklearn")

from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from savvyshrink.sklearn import ShrinkageClassifier, ShrinkageRegressor

DATA = survey()
X = DATA[["x1", "x2", "x3"]]
DESIGN = sm.add_constant(X, prepend=False)
LABELS = DATA.event.map({0: "no", 1: "yes"})

each_estimator = pytest.mark.parametrize(
    ("estimator", "y"),
    [
        (ShrinkageRegressor(), DATA.y),
        (ShrinkageRegressor(family="poisson"), DATA["count"]),
        (ShrinkageClassifier(), LABELS),
    ],
    ids=["linear", "poisson", "logistic"],
)


# Some of scikit-learn's toy data sets are collinear, or have classes that a plane separates.
@pytest.mark.filterwarnings("ignore::savvyshrink.RankWarning")
@pytest.mark.filterwarnings("ignore::savvyshrink.SeparationWarning")
@pytest.mark.parametrize(
    "estimator",
    [ShrinkageRegressor(), ShrinkageRegressor(family="poisson"), ShrinkageClassifier()],
    ids=repr,
)
def test_scikit_learns_own_checks(estimator):
    repeats = {"check_sample_weight_equivalence_on_dense_data": "Weights are relative."}
    outcomes = check_estimator(estimator, expected_failed_checks=repeats, on_skip=None)
    not_passed = {each["check_name"] for each in outcomes if each["status"] != "passed"}
    # That one runs only if SCIPY_ARRAY_API was set before SciPy was imported.
    assert not_passed <= {"check_array_api_input", *repeats}


@pytest.mark.parametrize("method", ["OLS", *SHRINKING])
def test_regressor_equals_the_linear_model(method):
    expected = ss.ShrinkageOLS(DATA.y, DESIGN).fit(method)
    fitted = ShrinkageRegressor(method).fit(X, DATA.y)
    assert_close([*fitted.coef_, fitted.intercept_], expected.params)
    assert_close(fitted.predict(X), expected.fittedvalues)


@pytest.mark.parametrize(
    ("family", "response"),
    [("poisson", "count"), (sm.families.Gamma(sm.families.links.Log()), "cost")],
)
def test_regressor_equals_the_glm(family, response):
    expected = ss.ShrinkageGLM(DATA[response], DESIGN, family).fit()
    fitted = ShrinkageRegressor(family=family).fit(X, DATA[response])
    assert_close(fitted.predict(X), expected.fittedvalues)


def test_the_negative_binomials_alpha_is_estimated():
    y = DATA["count"] * DATA.repeats
    expected = sm.NegativeBinomial(y, DESIGN).fit(method="newton", disp=False)
    fitted = ShrinkageRegressor("ML", family="negative_binomial").fit(X, y)
    found = [*fitted.coef_, fitted.intercept_, fitted.results_.family.alpha]
    assert_close(found, expected.params, 1e-6)


def test_unshrunk_classifier_equals_logistic_regression():
    expected = sm.Logit(DATA.event, DESIGN).fit(disp=False)
    chance = expected.predict()
    fitted = ShrinkageClassifier("ML").fit(X, LABELS)
    assert_close([*fitted.coef_[0], *fitted.intercept_], expected.params)
    assert_close(fitted.predict_proba(X), np.column_stack([1 - chance, chance]))
    assert_close(fitted.decision_function(X), DESIGN @ expected.params)
    assert list(fitted.predict(X)) == list(np.where(chance > 0.5, "yes", "no"))


def test_no_intercept_is_added_when_declined():
    fitted = ShrinkageRegressor(fit_intercept=False).fit(X, DATA.y)
    assert_close(fitted.coef_, ss.ShrinkageOLS(DATA.y, X).fit().params)
    assert fitted.intercept_ == 0


@pytest.mark.parametrize(("features", "keep"), [(X, ["x2"]), (X.to_numpy(), [1])])
def test_options_reach_the_fit(features, keep):
    model = ss.ShrinkageOLS(DATA.y, DESIGN)
    expected = model.fit("SR", keep=["x2"], standardize=True, variant="savvySh")
    options = {"variant": "savvySh"}
    estimator = ShrinkageRegressor("SR", keep=keep, standardize=True, fit_options=options)
    assert_close(estimator.fit(features, DATA.y).results_.params, expected.params)


@each_estimator
def test_a_weight_of_zero_leaves_a_row_out(estimator, y):
    kept = DATA.index % 3 > 0
    weighted = clone(estimator).fit(X, y, sample_weight=kept * DATA.repeats)
    fewer = clone(estimator).fit(X[kept], y[kept], sample_weight=DATA.repeats[kept])
    assert_close(weighted.results_.params, fewer.results_.params)


@each_estimator
@pytest.mark.parametrize("method", ["auto", "OLS", "St"])
def test_weights_are_relative(estimator, y, method):
    def figures(weights):
        res = clone(estimator).set_params(method=method).fit(X, y, sample_weight=weights).results_
        return [res.params, res.bse]

    for weight in 100, 100.001, 1 / len(X):
        assert_close(figures(np.full(len(X), weight)), figures(None), 1e-7)
    assert_close(figures(DATA.repeats), figures(DATA.repeats / 7.3), 1e-7)


def test_relative_weights_are_those_of_weighted_least_squares():
    weights = DATA.w / DATA.w.sum()
    ours = ShrinkageRegressor("OLS").fit(X, DATA.y, sample_weight=weights).results_
    expected = sm.WLS(DATA.y, DESIGN, weights).fit()
    assert_close([ours.params, ours.bse], [expected.params, expected.bse])


@each_estimator
def test_one_number_weighs_every_row(estimator, y):
    once, each = (clone(estimator).fit(X, y, w) for w in (2, np.full(len(X), 2)))
    assert_close(once.coef_, each.coef_, 0)


@pytest.mark.parametrize("option", ["keep", "free"])
@pytest.mark.parametrize("chosen", [-1, [-1], [2], np.array([-1]), "x3"])
def test_positions_count_features(option, chosen):
    expected = ss.ShrinkageOLS(DATA.y, DESIGN).fit(**{option: "x3"})
    fitted = ShrinkageRegressor(**{option: chosen}).fit(X, DATA.y)
    assert_close(fitted.results_.params, expected.params)


@pytest.mark.parametrize(
    "estimator",
    [
        *map(ShrinkageRegressor, SHRINKING),
        ShrinkageRegressor(fit_intercept=False, fit_options={"cov_type": "HC1"}),
        ShrinkageRegressor(family="poisson", fit_intercept=False),
    ],
    ids=repr,
)
def test_an_edit_after_the_fit_changes_nothing(estimator):
    """X is too large for the model to copy, and has few enough rows for risk to refit."""
    rng = np.random.default_rng(0)
    x, y, w = rng.normal(size=(9000, 60)), rng.poisson(1.0, 9000), rng.uniform(1, 2, 9000)
    expected = str(clone(estimator).fit(x, y, w).results_.summary())
    estimator.fit(x, y, w)
    x[:], y[:], w[:] = 0, 0, 1
    assert str(estimator.results_.summary()) == expected


@each_estimator
def test_grid_search_over_a_pipeline(estimator, y):
    pipeline = make_pipeline(PolynomialFeatures(3, include_bias=False), StandardScaler(), estimator)
    key = f"{pipeline.steps[-1][0]}__method"
    scoring = "neg_log_loss" if y is LABELS else "r2"
    grid = {key: ["OLS", "auto"]}
    search = GridSearchCV(pipeline, grid, scoring=scoring, cv=3, error_score="raise").fit(X, y)
    # Most of the 19 features are noise.
    assert search.best_params_ == {key: "auto"}
    assert search.predict(X).shape == y.shape


@each_estimator
def test_a_pickle_keeps_the_summary_but_not_the_rows(estimator, y):
    fitted = clone(estimator).fit(X, y)
    stored = pickle.dumps(fitted)
    loaded = pickle.loads(stored)
    assert list(loaded.predict(X)) == list(fitted.predict(X))
    assert list(loaded.results_.params.index) == ["x1", "x2", "x3", "const"]
    assert str(loaded.results_.summary()) == str(fitted.results_.summary())
    assert X.x1[0].tobytes() not in stored
    with pytest.raises(ValueError, match="needs the rows"):
        fitted.results_.predict()


@pytest.mark.parametrize(
    ("estimator", "y", "weights", "message"),
    [
        (ShrinkageRegressor("stien"), DATA.y, None, "Did you mean 'stein'"),
        (ShrinkageRegressor(family="poison"), DATA.y, None, "Did you mean 'poisson'"),
        (ShrinkageRegressor(), DATA.y, -DATA.w, "negative"),
        (ShrinkageRegressor(), DATA.y, 0, "zero on every row"),
        (ShrinkageRegressor(keep=[3]), DATA.y, None, "X has 3 features"),
        (ShrinkageClassifier(), DATA.g, None, "3 classes"),
        (ShrinkageClassifier(), np.ones(len(X)), None, "one class"),
        (ShrinkageClassifier(), LABELS, DATA.event, "Both classes need some weight"),
    ],
)
def test_bad_input_is_named(estimator, y, weights, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(X, y, sample_weight=weights)


def test_importing_the_package_loads_no_adapter():
    code = "import sys, savvyshrink; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "savvyshrink" in loaded
    assert not {"sklearn", "savvyshrink.sklearn", "savvyshrink.adapters"} & set(loaded)
