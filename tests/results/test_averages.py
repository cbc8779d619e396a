"""The summary's rows beside a folded term, against statsmodels' sum coding and predictions."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.formula.api as smf
from samples import assert_close
from statsmodels.genmod import families

import savvyshrink as ss

SMALL, INTERCEPT = "small (average over school)", "Intercept (average over school)"


def classes(schools=24, size=48):
    rng, n = np.random.default_rng(0), schools * size
    school, at = np.arange(n) // size, np.arange(n)
    df = pd.DataFrame({"school": school, "small": at % 2, "x": rng.gamma(3, 1, n)})
    df["g"], df["a"], df["b"] = np.array(list("uvw"))[at % 3], *rng.integers(0, 6, (2, n))
    own = rng.normal(0, 0.5, (2, schools))[:, school]
    eta = own[0] + df.small * (0.5 + own[1]) + np.sin(df.x) * (df.g == "v")
    return df.assign(y=rng.normal(eta), count=rng.poisson(3 * np.exp(eta / 2)))


DF = classes()


def fit(formula, method="auto", data=DF, **options):
    return ss.ShrinkageOLS.from_formula(formula, data).fit(method, **options)


def printed(report, table=1):
    rows = report.tables[table].cells[1:]
    return {row[0]: [float(c) for c in row[1:] if c not in ("", "[1]")] for row in rows}


def assert_printed(row, expected):
    """To the three decimals that the coarsest column has."""
    assert_close(row, expected, 0, floor=5.1e-4)


def mean_row(res, data=DF, **columns):
    new = data.assign(**columns)
    return np.asarray(patsy.build_design_matrices([res.model.data.model_spec], new)[0]).mean(axis=0)


def assert_contrast(row, res, contrast):
    test = res.t_test(contrast)
    error = np.sqrt(res.cov_params(contrast)[0, 0])
    evidence = np.ravel([test.effect[0], test.statistic.item(), test.pvalue.item()])
    assert_printed(row, [contrast @ res.params, error, *evidence, *test.conf_int()[0]])


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC1"])
@pytest.mark.parametrize("coding", ["", ", Treatment(7)", ", Helmert", ", Sum"])
def test_the_evidence_is_that_of_sum_coding(coding, cov_type):
    res = fit(f"y ~ small * C(school{coding}) + x", cov_type=cov_type)
    theirs = smf.ols("y ~ small * C(school, Sum) + x", DF).fit(cov_type=cov_type)
    evidence = pd.concat([theirs.params, theirs.tvalues, theirs.pvalues, theirs.conf_int()], axis=1)
    rows = printed(res.summary())
    assert list(rows) == [INTERCEPT, SMALL, "x"]
    for label, row in rows.items():
        assert_printed(row[2:], evidence.loc[label.split()[0]])
    assert_contrast(rows[SMALL], res, mean_row(res, small=1) - mean_row(res, small=0))
    assert list(res.summary_frame().index) == list(res.params.index)


def test_a_glm_and_the_posterior():
    res = ss.ShrinkageGLM.from_formula("count ~ small * C(school)", DF, family="poisson").fit()
    contrast = mean_row(res, small=1) - mean_row(res, small=0)
    assert_contrast(printed(res.summary())[SMALL], res, contrast)
    assert_printed(printed(res.summary(eform=True))[SMALL][0], np.exp(contrast @ res.params))
    row, test = printed(res.posterior.summary())[SMALL], res.posterior.t_test(contrast)
    assert_printed(row[:2] + row[4:6], [test.effect[0], test.sd.item(), *test.conf_int()[0]])


@pytest.mark.parametrize("formula", ["g * bs(x, df=10)", "g + g:bs(x, df=5)", "g * bs(x, df=5)"])
def test_a_factor_is_averaged_over_its_splines(formula):
    res = fit(f"y ~ {formula}")
    contrast = mean_row(res, g="v") - mean_row(res, g="u")
    assert_contrast(printed(res.summary())["g[T.v] (average over x)"], res, contrast)


@pytest.mark.parametrize("coding", ["", ", Sum"])
def test_two_listed_factors_are_each_averaged_over_the_other(coding):
    rows = printed(fit(f"y ~ C(a{coding}) * C(b)", "OLS").summary())
    means = DF.groupby(["a", "b"]).y.mean().unstack()
    a, b = means.mean(axis=1), means.mean()
    of_a = (a - a.mean())[:5] if coding else (a - a[0])[1:]
    assert_printed([row[0] for row in rows.values()], [a.mean(), *of_a, *(b - b[0])[1:]])


def test_dummies_that_stand_in_for_the_intercept():
    res = fit("y ~ 0 + g + C(school)")
    row = printed(res.summary())["g[w] (average over school)"]
    assert_contrast(row, res, mean_row(res, g="w"))


def test_an_absorbed_factors_slopes():
    model = ss.ShrinkageOLS.from_formula("y ~ small + small:C(school)", DF, absorb="school")
    expected = printed(fit("y ~ small * C(school)", "OLS").summary())[SMALL]
    assert_printed(printed(model.fit("OLS").summary())[SMALL], expected)


@pytest.mark.filterwarnings("ignore::savvyshrink.RankWarning")
@pytest.mark.parametrize("method", ["auto", "OLS"])
@pytest.mark.parametrize("school", [0, 5])
def test_a_school_with_no_small_class_is_left_out(school, method):
    data = DF[(DF.school != school) | (DF.small == 0)]
    rows = printed(fit("y ~ small * C(school)", method, data).summary())
    means = data.groupby(["school", "small"]).y.mean().unstack()
    row = rows["small (average over 23 of 24 levels)"]
    assert_printed(row[-5 if method == "auto" else 0], (means[1] - means[0]).mean())
    assert np.isfinite(row).all()
    assert INTERCEPT in rows


@pytest.mark.filterwarnings("ignore::savvyshrink.SeparationWarning")
def test_a_level_with_no_events():
    data = DF.assign(count=DF["count"].where(DF.school != 0, 0))
    model = ss.ShrinkageGLM.from_formula("count ~ small + C(school)", data, family="poisson")
    res = model.fit()
    row, posterior = (printed(each.summary())[INTERCEPT] for each in (res, res.posterior))
    assert np.isnan(row[2:5]).all()
    assert row[:2] + row[-2:] == posterior[:2] + posterior[4:6]
    others = smf.glm(
        "count ~ small + C(school, Sum)", data[data.school > 0], family=families.Poisson()
    )
    row = printed(model.fit("ML").summary())["Intercept (average over 23 of 24 levels)"]
    assert_printed(row[:2], [others.fit().params["Intercept"], others.fit().bse["Intercept"]])


def test_a_row_is_a_coefficient_again_beside_its_interaction():
    res = fit("y ~ small * C(school)")
    assert list(printed(res.summary(terms="small"))) == [SMALL]
    rows = printed(res.summary(terms=["small", "small:C(school)"]))
    assert_printed(rows["small"][0], res.params["small"])
    assert list(res.summary_frame(terms="small").index) == ["small"]


def test_plots_comparisons_and_loaded_results_have_the_same_rows():
    plt = pytest.importorskip("matplotlib.pyplot")
    plt.switch_backend("agg")
    table = ss.ShrinkageOLS.from_formula("y ~ small * C(school)", DF).compare(["OLS", "auto"])
    res = table["auto"]
    rows, (ax,) = printed(res.summary()), res.plot().axes
    plt.close("all")
    assert [label.get_text() for label in ax.get_yticklabels()] == list(rows)
    (dots,) = [line for line in ax.lines if line.get_label() == "auto"]
    assert_printed(dots.get_xdata()[1], rows[SMALL][0])
    assert printed(table.summary(), 0)[SMALL] == [rows[SMALL][2], rows[SMALL][0]]
    res.remove_data()
    assert printed(pickle.loads(pickle.dumps(res)).summary()) == rows


def test_nothing_is_square_in_the_levels():
    data = classes(20_000, 3).assign(school=lambda df: pd.Categorical(df.school))
    res = fit("y ~ x + C(school, levels=range(20_001))", data=data)
    tracemalloc.start()
    rows = printed(res.summary())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert list(rows) == ["Intercept (average over 20000 of 20001 levels)", "x"]
    assert peak < 200e6


def test_slopes_beside_absorbed_effects_that_hold_their_main_effects():
    terms = "x + x:C(school) + C(a):small"
    res = ss.ShrinkageOLS.from_formula(f"y ~ {terms}", DF, absorb=["school", "a"]).fit("OLS")
    theirs = smf.ols("y ~ x * C(school, Sum) + C(a) * small", DF).fit()
    row = printed(res.summary())["x (average over school)"]
    assert_printed(row[:2], [theirs.params["x"], theirs.bse["x"]])
