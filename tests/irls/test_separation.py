"""Separation: who looks for it, what is blamed, and the tests that still stand."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from samples import assert_close, regression, survey
from scipy import special, stats

import savvyshrink as ss
from savvyshrink.irls.steps import Steps

DF = survey()
TERMS = " ~ x1 + x2 + x3 + C(g)"
SEPARATED = [
    ("count", "poisson", None, DF.assign(count=DF["count"] * (DF.g != "c")), "C(g)[T.c]"),
    ("count", "poisson", None, DF.assign(count=DF["count"] * (DF.g != "a")), "C(g)"),
    ("event", "binomial", None, DF.assign(event=DF.event | (DF.g == "b")), "C(g)[T.b]"),
    ("event", "binomial", "cloglog", DF.assign(event=DF.event * (DF.g != "b")), "C(g)[T.b]"),
    ("event", "binomial", None, DF.assign(event=(DF.x2 > 0) * 1), "x2"),
    ("event", "binomial", "probit", DF.assign(event=(DF.x2 > 0) * 1).head(30), "x2"),
]
CASES = pytest.mark.parametrize(("response", "family", "link", "df", "blamed"), SEPARATED)


def model(response, family, df, terms=TERMS, **options):
    return ss.ShrinkageGLM.from_formula(response + terms, df, family=family, **options)


def text(res):
    return " ".join(res.summary().as_text().split())


def deviance_without(res, columns):
    x = np.delete(res.model.exog, columns, axis=1)
    return sm.GLM(res.model.endog, x, res.family).fit(tol=1e-12, maxiter=40).deviance


def thin_levels(family, levels=400, seed=0):
    rng = np.random.default_rng(seed)
    g = rng.integers(levels, size=5 * levels)
    df = pd.DataFrame({"g": g, "x": rng.normal(size=len(g))})
    eta = -1 + 0.5 * df.x + rng.normal(0, 0.6, levels)[g]
    is_count = family == "poisson"
    return df.assign(
        y=rng.poisson(np.exp(eta)) if is_count else rng.binomial(1, special.expit(eta))
    )


def informative(df, family):
    mean = df.groupby("g").y.transform("mean")
    return df[(mean > 0) & ((mean < 1) | (family == "poisson"))]


@pytest.fixture
def passes(monkeypatch):
    """Grows by one with each pass that takes cross-products."""
    taken, original = [], Steps.posed
    monkeypatch.setattr(Steps, "posed", lambda *given: taken.append(1) or original(*given))
    return taken


@CASES
@pytest.mark.parametrize("method", ["ML", "GSR"])
@pytest.mark.parametrize("cov_type", ["nonrobust", "HC1"])
def test_separation_is_named(response, family, link, df, blamed, method, cov_type):
    with pytest.warns(ss.SeparationWarning) as caught:
        res = model(response, family, df, link=link).fit(method, cov_type=cov_type)
    assert repr(blamed) in str(caught[0].message)
    assert "'x3'" not in str(caught[0].message)
    column = res.params.index[res.params.index.str.startswith(blamed)][0]
    assert res.bse[column] > 2 * abs(res.params[column])
    assert "clearly worse" not in text(res)
    assert "Separation" in text(res)
    assert res.converged == (method != "ML")


@CASES
def test_the_default_is_finite_and_only_its_summary_says_so(response, family, link, df, blamed):
    res = model(response, family, df, link=link).fit()
    column = res.params.index[res.params.index.str.startswith(blamed)][0]
    assert res.converged
    assert abs(res.params[column]) < abs(res.unshrunk.params[column]) / 2
    assert f"predicted perfectly by {blamed!r}" in text(res)
    assert "clearly worse" not in text(res)


@pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.PerfectSeparationWarning")
@pytest.mark.filterwarnings("ignore::RuntimeWarning:statsmodels")
@CASES
def test_separated_coefficients_have_likelihood_ratio_tests(response, family, link, df, blamed):
    res = model(response, family, df, link=link).fit(scale=1)
    ml = res.unshrunk
    separated, tests = ml.record.iteration.separated, ml.record.iteration.likelihood_ratios()
    expected = [deviance_without(ml, column) - ml.deviance for column in separated]
    assert_close(tests.statistics, expected, 1e-6, floor=1e-4)
    columns = np.flatnonzero(res.params.index.str.startswith(blamed.split("[")[0]))
    whole = deviance_without(ml, columns) - ml.deviance
    assert_close(tests.terms[blamed.split("[")[0]], [whole, len(columns)], 1e-6)
    assert_close(res.pvalues.iloc[separated], stats.chi2.sf(tests.statistics, 1))
    assert_close(res.t_test(-np.eye(len(res.params))).tvalue, -res.tvalues)
    with pytest.warns(ss.SeparationWarning, match="no power"):
        res.wald_test(np.eye(len(res.params))[separated[:1]])


@pytest.mark.parametrize("family", ["poisson", "binomial"])
@pytest.mark.parametrize("reference_is_separated", [False, True])
def test_ml_with_thin_levels_is_that_of_the_other_rows(family, reference_is_separated, passes):
    df = thin_levels(family)
    first = df.index[df.g == 0]
    df.loc[first, "y"] = 0 if reference_is_separated else np.arange(len(first)) % 2
    with pytest.warns(ss.SeparationWarning, match=r"'C\(g\)'"):
        res = model("y", family, df, " ~ x + C(g)").fit("ML")
    assert len(passes) <= 20
    rest = model("y", family, informative(df, family), " ~ x + C(g)").fit("ML")
    assert_close([res.params.x, res.bse.x], [rest.params.x, rest.bse.x], 1e-5)
    assert_close(res.deviance, rest.deviance, 1e-7)
    dropped = {f"C(g)[T.{level}]" for level in set(df.g) - set(informative(df, family).g)}
    expected = set(res.params.index) - {"x"} if reference_is_separated else dropped
    assert set(res.params.index[res.record.iteration.separated]) == expected


@pytest.mark.parametrize("family", ["poisson", "binomial"])
def test_the_default_does_not_follow_ml_out(family, passes):
    res = model("y", family, thin_levels(family), " ~ x + C(g)").fit()
    assert len(passes) == res.fit_history["iteration"] + 1
    assert np.isfinite(res.bse).all()


@pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.PerfectSeparationWarning")
@pytest.mark.parametrize("family", ["poisson", "binomial"])
def test_many_separated_levels_are_each_tested_against_the_reference(family, passes, monkeypatch):
    monkeypatch.setattr("savvyshrink.irls.likelihood_ratio.CELL_BUDGET", 0)
    df = thin_levels(family, levels=80)
    df.loc[df.g == 0, "y"] = np.arange((df.g == 0).sum()) % 2
    ml = model("y", family, df, " ~ x + C(g)").fit(scale=1).unshrunk
    passes.clear()
    separated, tests = ml.record.iteration.separated, ml.record.iteration.likelihood_ratios()
    assert len(passes) < 10 < len(separated)
    expected = [deviance_without(ml, column) - ml.deviance for column in separated[:5]]
    # The slope of x is not refitted, and a binomial level's rows are pooled.
    assert_close(tests.statistics[:5], expected, 0.01 if family == "poisson" else 0.1)


def test_the_test_of_many_thin_levels_has_its_size():
    rng = np.random.default_rng(0)
    df, rejects = pd.DataFrame({"g": np.arange(1200) // 4}), []
    for _ in range(15):
        glm = model("y", "binomial", df.assign(y=rng.binomial(1, 0.3, 1200)), " ~ C(g)")
        tests = glm.fit().unshrunk.record.iteration.likelihood_ratios()
        rejects.append(stats.chi2.sf(*tests.terms["C(g)"]) < 0.05)
    assert sum(rejects) <= 3


def test_overlap_by_one_row_is_not_separation():
    y = np.array([0, 0, 0, 0, 1, 0, 1, 1, 1, 1])
    res = ss.ShrinkageGLM(y, sm.add_constant(np.arange(10.0)), "binomial").fit("ML")
    assert res.stop_reason == "tolerance"


def test_ml_is_infinite_with_more_columns_than_rows():
    y, x = regression(15, 30)
    with pytest.warns(ss.SeparationWarning):
        assert not ss.ShrinkageGLM(y > np.median(y), x, "binomial").fit("ML").converged


@CASES
@pytest.mark.parametrize("option", ["keep", "free"])
def test_an_unshrunk_term_that_separates_has_not_converged(
    response, family, link, df, blamed, option
):
    with pytest.warns(ss.SeparationWarning, match="not shrunk"):
        res = model(response, family, df, link=link).fit(**{option: blamed.split("[")[0]})
    assert (res.converged, res.stop_reason) == (False, "separation")


@pytest.mark.parametrize("option", ["keep", "free"])
def test_an_unshrunk_term_beside_separated_levels_is_finite(option):
    df = thin_levels("poisson")
    res = model("y", "poisson", df, " ~ x + C(g)").fit(**{option: "x"})
    assert res.converged
    if option == "keep":
        rest = model("y", "poisson", informative(df, "poisson"), " ~ x + C(g)").fit("ML")
        assert_close(res.params.x, rest.params.x, 1e-6)


def test_a_covariate_that_is_constant_within_levels_is_not_blamed():
    df = thin_levels("poisson").assign(z=lambda df: np.cos(df.g))
    res = model("y", "poisson", df, " ~ x + z + C(g)").fit()
    assert res.unshrunk.record.iteration.separating == ("C(g)",)
    assert np.isnan(res.pvalues.z)


def test_an_empty_cell_of_a_saturated_table_cannot_be_kept():
    arms = pd.DataFrame({"arm": ["a", "b"], "s": [12, 0], "f": [88, 100]})
    glm = model("s + f", "binomial", arms, " ~ arm")
    assert glm.fit().converged
    with pytest.warns(ss.SeparationWarning):
        assert not glm.fit(keep="arm").converged


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_separation_by_a_hair_is_found(link):
    x = sm.add_constant(np.r_[np.linspace(-1, -1e-5, 20), np.linspace(1e-5, 1, 20)])
    with pytest.warns(ss.SeparationWarning):
        res = ss.ShrinkageGLM(x[:, 1] > 0, x, "binomial", link=link).fit("ML")
    assert res.stop_reason == "separation"


def test_a_separated_factor_is_tested_though_no_coefficient_is_identified():
    df = thin_levels("binomial", levels=25).assign(z=lambda df: 2 + np.cos(df.g))
    res = model("y", "binomial", df, " ~ 0 + C(g) + z").fit()
    assert res.pvalues.isna().all()
    ml = res.unshrunk
    without = sm.GLM(df.y, df.z, res.family).fit().deviance
    test = res.wald_test_terms(scalar=True).table.loc["C(g)"]
    assert_close([test.statistic, test.df_constraint], [without - ml.deviance, 24], 1e-6)


@pytest.mark.parametrize(
    ("family", "options", "is_tested"),
    [
        ("binomial", {"cov_type": "cluster", "cov_kwds": {"groups": "c"}}, False),
        ("binomial", {"cov_type": "HAC", "cov_kwds": {"maxlags": 5}}, False),
        ("poisson", {"cov_type": "HC1"}, False),
        ("binomial", {"cov_type": "HC1"}, True),
    ],
)
def test_the_likelihood_ratio_needs_rows_that_follow_the_likelihood(family, options, is_tested):
    rng, c = np.random.default_rng(0), np.arange(800) // 40
    df = pd.DataFrame({"c": c, "x": rng.normal(size=800), "treated": (c == 0) * 1})
    glm = model("y", family, df.assign(y=rng.binomial(1, 0.5 * (c % 3 > 0))), " ~ x + treated")
    res, expected = glm.fit(**options), glm.fit().pvalues.treated if is_tested else np.nan
    found = res.pvalues.treated, res.wald_test_terms(scalar=True).table.pvalue.treated
    assert found == pytest.approx((expected, expected), rel=1e-6, abs=0, nan_ok=True)
    assert np.isfinite(res.pvalues.x)
    assert ("have no test" in text(res)) != is_tested
    assert is_tested or "its test is the likelihood ratio's" not in text(res)


@pytest.mark.parametrize("family", ["poisson", "binomial"])
def test_a_level_without_events_has_the_error_that_the_summary_prints(family):
    df = thin_levels(family, levels=12)
    df.loc[df.g == 0, "y"] = np.arange((df.g == 0).sum()) % 2
    df.loc[df.g == 3, "y"] = 0
    res, name = model("y", family, df, " ~ x + C(g)").fit(), "C(g)[T.3]"
    assert_close(res.bse[name], res.posterior.bse[name])
    assert_close(res.cov_params()[name][name], res.bse[name] ** 2)
    line = next(line for line in res.summary().as_text().splitlines() if line.startswith(name))
    assert abs(float(line.split()[2]) - res.bse[name]) < 5e-4
    rows = df[df.g == 3]
    assert_close(res.get_prediction(rows).se_mean, res.posterior.get_prediction(rows).se_mean)
