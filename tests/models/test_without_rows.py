"""Fits from cross-products, and from an estimate with its covariance."""

import pickle
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from samples import SHRINKING, assert_close, regression, survey
from statsmodels.discrete.truncated_model import HurdleCountModel
from statsmodels.miscmodels.ordinal_model import OrderedModel

import savvyshrink as ss

Y, X = regression()
FROM_MOMENTS = [name for name in SHRINKING if name not in ("LW", "POET")]


def from_moments(y=Y, x=X, **options):
    return ss.ShrinkageOLS.from_moments(x.T @ x, x.T @ y, y @ y, len(y), **options)


@pytest.mark.parametrize("method", ["OLS", *FROM_MOMENTS])
@pytest.mark.parametrize(
    ("columns", "intercept"), [([0, 1, 2, 3, 4], 0), ([1, 2, 0, 3, 4], 2), ([1, 2, 3], None)]
)
def test_moments_give_the_fit_that_the_rows_would(method, columns, intercept):
    x = X[:, columns]
    ours, expected = (
        from_moments(x=x, intercept=intercept).fit(method),
        ss.ShrinkageOLS(Y, x).fit(method),
    )
    assert_close(ours.params, expected.params, 1e-8)
    assert_close(
        ours.get_prediction(x).conf_int(obs=True),
        expected.get_prediction(x).conf_int(obs=True),
        1e-8,
    )
    assert ours.summary().as_text() == expected.summary().as_text()


def test_moments_of_wide_and_collinear_rows():
    y, x = regression(10, 25)
    assert_close(from_moments(y, x).fit("RR").params, ss.ShrinkageOLS(y, x).fit("RR").params, 1e-6)
    x = np.column_stack([X, X[:, 1] - X[:, 2]])
    with pytest.warns(ss.RankWarning):
        assert_close(from_moments(x=x).fit("OLS").params, np.linalg.lstsq(x, Y)[0])


def test_labelled_moments_are_matched_by_name():
    x = pd.DataFrame(X, columns=list("kabcde"))
    model = ss.ShrinkageOLS.from_moments(x.T @ x, (x.T @ Y)[::-1], Y @ Y, len(Y), intercept="k")
    params = pickle.loads(pickle.dumps(model)).fit("GSR").params
    assert_close(params[x.columns], ss.ShrinkageOLS(Y, X).fit("GSR").params)


@pytest.mark.parametrize(
    "call",
    [
        lambda model: model.fit("LW"),
        lambda model: model.fit("POET"),
        lambda model: model.fit(cov_type="HC1"),
        lambda model: model.fit(cov_type="cluster", cov_kwds={"groups": np.arange(len(Y))}),
        lambda model: model.fit().resid,
        lambda model: model.fit().predict(),
    ],
)
def test_what_needs_rows_says_so(call):
    with pytest.raises(ValueError, match="needs the rows"):
        call(from_moments())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"yty": 1.0}, "No data have these moments"),
        ({"xtx": X.T @ X - 500 * np.diag([0, 0, 1, 0, 0, 0])}, "No data have these moments"),
        ({"xtx": np.triu(X.T @ X)}, "symmetric"),
        ({"nobs": 3, "intercept": None}, "need 7 rows"),
        ({"nobs": 61}, "not a column of ones"),
        ({"nobs": 0}, "positive"),
        ({"intercept": 9}, "position"),
        ({"xty": np.ones(4)}, "same length"),
        ({"xty": np.full(6, np.nan)}, "missing"),
    ],
)
def test_impossible_moments(change, message):
    moments = {"xtx": X.T @ X, "xty": X.T @ Y, "yty": Y @ Y, "nobs": len(Y)}
    with pytest.raises(ValueError, match=message):
        ss.ShrinkageOLS.from_moments(**moments | change)


@pytest.mark.parametrize("method", ["St", "DSh", "SR", "GSR", "LSh"])
@pytest.mark.parametrize("options", [{}, {"keep": [2], "target": np.full(6, 0.2)}])
def test_shrinking_an_ols_fit_is_fitting_with_shrinkage(method, options):
    expected = ss.ShrinkageOLS(Y, X).fit(method, **options)
    shrunk = ss.shrink(sm.OLS(Y, X).fit(), method, **options)
    assert_close(shrunk.params, expected.params)
    assert_close(shrunk.cov_params(), expected.cov_params())


def test_equal_errors_give_james_and_stein():
    x = np.random.default_rng(0).normal(1, 2, 12)
    shrunk, expected = (
        ss.shrink(x, cov=np.full(12, 4.0)),
        ss.james_stein(x, 2.0, positive_part=True),
    )
    assert_close(shrunk.params, expected.params)
    assert_close(shrunk.risk().sure, expected.risk().sure)


def test_sure_is_unbiased_for_effects_with_unequal_errors():
    rng = np.random.default_rng(0)
    truth, errors = rng.normal(0, 0.5, 8), np.linspace(0.3, 2, 8)
    gaps = []
    for noise in rng.normal(size=(1000, 8)):
        res = ss.shrink(truth + errors * noise, "DSh", cov=errors**2)
        gaps.append(res.risk().sure - ((res.params - truth) ** 2).sum())
    assert abs(np.mean(gaps)) < 3 * np.std(gaps) / np.sqrt(len(gaps))


@pytest.mark.parametrize("method", [name for name in FROM_MOMENTS if name != "QIS"])
def test_logit_and_cox_fits(method):
    df = survey()
    logit = smf.logit("event ~ x1 + x2 + x3 + g", df).fit(disp=0)
    cox = sm.PHReg(df.cost.to_numpy(), df[["x1", "x2", "x3"]].to_numpy()).fit()
    for fitted in (logit, cox):
        res = pickle.loads(pickle.dumps(ss.shrink(fitted, method)))
        assert_close(res.unshrunk.bse, fitted.bse)
        assert_close(res.risk().baseline, (fitted.bse**2).sum())
        assert res.risk("prediction").baseline == pytest.approx(len(fitted.params))
        assert "SURE" in res.summary().as_text()


def test_the_intercept_is_free_under_james_and_stein():
    logit = smf.logit("event ~ x1 + x2 + x3 + g", survey()).fit(disp=0)
    res = ss.shrink(SimpleNamespace(params=logit.params, cov=logit.cov_params().iloc[::-1, ::-1]))
    assert_close(res.params.iloc[1:], res.tuning["factor"] * logit.params.iloc[1:])
    precision = np.linalg.inv(logit.cov_params())
    assert precision[0] @ (res.params - logit.params) == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ss.shrink(np.ones(3)), "cov="),
        (lambda: ss.shrink(np.ones(3), cov=np.ones((3, 3))), "not positive definite"),
        (lambda: ss.shrink(np.ones(3), cov=np.eye(4)), "same length"),
        (lambda: ss.shrink(pd.Series([1, 2]), cov=pd.Series([1, 1], ["a", "b"])), "same labels"),
        (lambda: ss.shrink(np.ones(3), "LW", cov=np.eye(3)), "needs the rows"),
        (lambda: ss.shrink(np.ones(3), "QIS", cov=np.eye(3)), "number of rows"),
    ],
)
def test_bad_estimates(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_names_and_factors_of_another_packages_fit():
    cox = sm.PHReg.from_formula("cost ~ x1 + x2 + x3 + g", survey()).fit()
    res = ss.shrink(cox, keep="g")
    assert list(res.summary_frame().index) == cox.model.exog_names
    assert_close(res.params, ss.shrink(cox, keep=["g[T.b]", "g[T.c]"]).params, 0)


def test_tests_and_intervals_are_the_fits_own():
    longley = sm.datasets.longley.load_pandas()
    ols = sm.OLS(longley.endog, sm.add_constant(longley.exog)).fit()
    df = survey()
    clustered = smf.ols("y ~ x1 + x2 + x3", df).fit("pinv", "cluster", {"groups": df.year}, True)
    for fitted in (ols, clustered, smf.logit("event ~ x1 + x2 + x3", df).fit(disp=0)):
        res = ss.shrink(fitted)
        assert (res.use_t, res.df_resid) == (fitted.use_t, fitted.df_resid)
        assert_close(res.conf_int(), fitted.conf_int(), 1e-7)
        assert_close(res.pvalues, fitted.pvalues, 1e-7)


def fits_with_nuisance():
    """Each with the names of its nuisance parameters."""
    df = survey(400)
    df["claims"] = np.random.default_rng(0).poisson(3 * df.cost**2)
    df["level"] = df.y + df.firm % 3
    terms = " ~ x1 + x2 + x3 + w"
    x = sm.add_constant(df[["x1", "x2", "x3", "w"]])
    inflated = sm.ZeroInflatedNegativeBinomialP(df.claims * (df.index % 4 > 0), x)
    hurdle = HurdleCountModel(df.claims, x, dist="negbin")
    return {
        "negative binomial": (lambda: smf.negativebinomial("claims" + terms, df).fit(disp=0), [-1]),
        "arrays": (lambda: sm.NegativeBinomial(df.claims.values, x.values).fit(disp=0), [-1]),
        "mixed": (lambda: smf.mixedlm("level" + terms, df, groups="firm").fit(), [-1]),
        "arima": (lambda: sm.tsa.ARIMA(df.y, x.iloc[:, 1:], order=(1, 0, 0)).fit(), [-1]),
        "zero-inflated": (lambda: inflated.fit(maxiter=200, disp=0), [-1]),
        "hurdle": (lambda: hurdle.fit(maxiter=200, disp=0), [-1]),
    }


WITH_NUISANCE = fits_with_nuisance()


@pytest.mark.parametrize("method", ["JS", "auto", "DSh"])
@pytest.mark.parametrize("name", WITH_NUISANCE)
def test_nuisance_parameters_are_left_out_of_the_shrinkage(name, method):
    fit, nuisance = WITH_NUISANCE[name]
    fitted = fit()
    res = ss.shrink(fitted, method)
    params, cov = res.unshrunk.summary_frame()["coef"], np.asarray(fitted.cov_params())
    rest = np.delete(np.arange(len(params)), nuisance)
    free = [name for name in params.index if name.endswith("_const")]
    alone = ss.shrink(params.iloc[rest], method, cov=cov[np.ix_(rest, rest)], free=free)
    assert_close(np.asarray(res.params)[rest], alone.params, 1e-7)
    assert_close(np.asarray(res.params)[nuisance], np.asarray(fitted.params)[nuisance])
    assert_close(res.unshrunk.cov_params(), cov, floor=1e-14)
    assert not np.allclose(res.params, fitted.params)
    assert "SURE" in res.summary().as_text()


@pytest.mark.parametrize("method", ["JS", "auto", "DSh"])
def test_ordered_thresholds_follow_the_slopes(method):
    """So the predictions do not depend on where a column has its zero."""
    df = survey(400)
    grade, x = pd.cut(df.y, [-np.inf, 0, 1, 2, np.inf]), df[["x1", "x2", "x3", "w"]]
    fitted = OrderedModel(grade, x + np.array([5, 0, 0, 0])).fit(method="newton", disp=0)
    res = ss.shrink(fitted, method)
    alone = ss.shrink(fitted.params[:4], method, cov=fitted.cov_params().iloc[:4, :4])
    assert_close(res.params[:4], alone.params, 1e-7)
    shares = fitted.model.predict(res.params.to_numpy()).mean(axis=0)
    assert_close(shares, grade.value_counts(normalize=True, sort=False), 0, floor=0.01)


@pytest.mark.parametrize("labelled", [True, False])
def test_a_multinomial_logit(labelled):
    df = survey()
    y, x = df.repeats, sm.add_constant(df[["x1", "x2"]])
    fitted = (sm.MNLogit(y, x) if labelled else sm.MNLogit(y.values, x.values)).fit(disp=0)
    res = ss.shrink(fitted)
    assert list(res.params.index[2:4]) == ["x2[2]", "const[3]"]
    assert_close(res.unshrunk.bse, np.ravel(np.asarray(fitted.bse), "F"))
    slopes = res.params.drop(["const[2]", "const[3]"])
    wald = fitted.wald_test(np.eye(6)[[1, 2, 4, 5]], scalar=True).statistic
    assert_close(slopes, (1 - 2 / wald) * np.ravel(np.asarray(fitted.params)[1:], "F"))


def test_marginal_effects():
    margins = smf.logit("event ~ x1 + x2 + x3 + g", survey(600)).fit(disp=0).get_margeff()
    res, table = ss.shrink(margins), margins.summary_frame()
    assert list(res.params.index) == list(table.index)
    assert_close(res.conf_int(), table.iloc[:, -2:])
    wald = margins.margeff @ np.linalg.solve(margins.margeff_cov, margins.margeff)
    assert_close(res.params, (1 - 3 / wald) * margins.margeff)


@pytest.mark.parametrize("method", ["JS", "DSh"])
def test_multinomial_marginal_effects_still_add_up_to_zero(method):
    margins = smf.mnlogit("repeats ~ x1 + x2", survey()).fit(disp=0).get_margeff()
    res = ss.shrink(margins, method)
    assert_close(res.unshrunk.bse, margins.summary_frame().iloc[:, 1])
    assert_close(res.params.to_numpy().reshape(3, 2).sum(axis=0), 0, floor=1e-9)
    assert np.linalg.norm(res.params) < 0.99 * np.linalg.norm(margins.margeff)


EFFECTS = pd.Series(np.random.default_rng(0).normal(5, 2, 40))
VARIANCES = np.geomspace(0.2, 3, 40) ** 2


def test_james_and_stein_toward_the_weighted_mean():
    gaps = EFFECTS - np.average(EFFECTS, weights=1 / VARIANCES)
    res = ss.shrink(EFFECTS, cov=VARIANCES, target="mean")
    assert_close(res.params, EFFECTS - 37 / (gaps**2 / VARIANCES).sum() * gaps)
    equal = ss.shrink(EFFECTS, cov=np.ones(40), target="mean")
    expected = ss.james_stein(EFFECTS, 1.0, target="mean", positive_part=True)
    assert_close(equal.params, expected.params)
    assert_close(equal.risk().sure, expected.risk().sure)


@pytest.mark.parametrize("keep", [None, [7]])
def test_auto_toward_the_mean_is_a_random_effects_meta_analysis(keep):
    effects, variances = EFFECTS.drop(keep or []), np.delete(VARIANCES, keep or [])

    def blup(spread):
        weights = 1 / (variances + spread)
        gaps = effects - np.average(effects, weights=weights)
        reml = np.log(weights.sum()) - np.log(weights).sum() + weights @ gaps**2
        return reml, effects - variances * weights * gaps

    _, expected = min(map(blup, np.linspace(0.1, 9, 200)), key=lambda each: each[0])
    res = ss.shrink(EFFECTS, "auto", cov=VARIANCES, target="mean", keep=keep)
    # The prior on the spread moves it a little from REML's. The noisiest estimates move by 2.
    assert_close(res.params.iloc[effects.index], expected, 0, floor=0.1)
    assert keep is None or res.params[7] == pytest.approx(EFFECTS[7])


def test_a_fits_slopes_toward_their_mean():
    logit = smf.logit("event ~ x1 + x2 + x3 + w + years", survey()).fit(disp=0)
    slopes = ss.shrink(logit.params[1:], cov=logit.cov_params().iloc[1:, 1:], target="mean")
    assert_close(ss.shrink(logit, target="mean").params[1:], slopes.params)
