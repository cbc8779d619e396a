"""Tables of effects, against predictions, brute force, lme4 and mgcv."""

import json
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.formula.api as smf
from samples import assert_close, survey

import savvyshrink as ss

DF = survey().assign(h=lambda df: np.where(df.year > 6, "u", "v"))
FROM_R = json.loads((Path(__file__).parents[1] / "data" / "effects.json").read_text())


def fit(formula, method="auto", data=DF, **options):
    return ss.ShrinkageOLS.from_formula(formula, data).fit(method, **options)


def tariff(data=DF, method="auto", formula="count ~ x1 + C(g) + C(firm)"):
    model = ss.ShrinkageGLM.from_formula(formula, data, family="poisson", exposure="years")
    return model.fit(method)


def schools(count=60, seed=0):
    """The data that tests/data/effects.json was made from."""
    rng = np.random.default_rng(seed)
    school = np.repeat(np.arange(count), rng.geometric(1 / 10, count))
    x = rng.uniform(0, 1, len(school))
    y = rng.normal(0, 0.7, count)[school] + rng.normal(size=len(school))
    return pd.DataFrame({"school": school, "x": x, "y": y + x, "wave": y + np.sin(6 * x)})


def design(res, **columns):
    new = pd.DataFrame(columns)
    return np.asarray(patsy.build_design_matrices([res.model.data.model_spec], new)[0])


def assert_contrasts(table, res, contrasts):
    source = res.posterior if res.record.posterior else res
    errors = np.sqrt(np.diag(contrasts @ source.cov_params().to_numpy() @ contrasts.T))
    assert_close(table.effect, contrasts @ res.params, 1e-7, floor=1e-10)
    assert_close(table.std_err, errors, 1e-7, floor=1e-8)
    assert_close(table.unshrunk, contrasts @ res.unshrunk.params, 1e-7, floor=1e-10)


@pytest.mark.parametrize("method", ["auto", "OLS", "JS", "GSR"])
@pytest.mark.parametrize("term", ["C(firm)", "C(firm, Sum)", "0 + C(firm)"])
def test_levels_are_measured_from_their_average_or_from_a_base(method, term):
    res = fit(f"y ~ {term} + x1", method, cov_type="HC1")
    rows = design(res, firm=range(25), x1=0.0)
    table = res.effects("firm")
    assert list(table) == ["effect", "std_err", "lower", "upper", "unshrunk", "nobs", "credibility"]
    assert_contrasts(table, res, rows - rows.mean(axis=0))
    assert_contrasts(res.effects("firm", base=7), res, rows - rows[7])
    assert table.nobs.to_dict() == pytest.approx(DF.firm.value_counts().to_dict())
    assert_close(table.upper - table.effect, 1.959963985 * table.std_err)


def test_interactions_are_differences_between_predictions():
    res = fit("y ~ g * h + g * x1")
    cells = design(res, g=np.repeat(list("abc"), 2), h=list("uv") * 3, x1=DF.x1.mean())
    assert_contrasts(res.effects("g:h"), res, cells - cells.mean(axis=0))
    assert_contrasts(res.effects("g:h", base=("b", "v")), res, cells - cells[3])
    assert_close(res.effects("h:g").nobs, DF.groupby(["g", "h"]).size())
    levels = cells.reshape(3, 2, -1).mean(axis=1)
    assert_contrasts(res.effects("g"), res, levels - levels.mean(axis=0))
    slopes = design(res, g=list("abc"), h="u", x1=1.0) - design(res, g=list("abc"), h="u", x1=0.0)
    assert_contrasts(res.effects("g:x1"), res, slopes - slopes.mean(axis=0))


@pytest.mark.parametrize("term", ["g", "h", "g:h", "g:x1", "x1"])
def test_effects_do_not_depend_on_the_reference_level(term):
    tables = [fit(f"y ~ {g} * h + {g} * x1").effects(term) for g in ("g", "C(g, Treatment('c'))")]
    assert_close(*tables, 1e-5, floor=1e-8)


@pytest.mark.parametrize("terms", ["bs(x1, df=7)", "x1 + I(x1**2)", "np.exp(x1) + I(x1 * x1 * x1)"])
def test_a_curve_adds_up_all_the_terms_of_its_number(terms):
    res = fit(f"y ~ {terms} + x2")
    table = res.effects("x1")
    assert_close(table.index[[0, -1]], [DF.x1.min(), DF.x1.max()])
    rows, centre = design(res, x1=table.index, x2=0.0), design(res, x1=DF.x1, x2=0.0).mean(axis=0)
    assert_contrasts(table, res, rows - centre)
    rows = design(res, x1=[0.0, 0.5], x2=0.0)
    assert_contrasts(res.effects("x1", base=0, at=[0, 0.5]), res, rows - rows[0])


@pytest.mark.parametrize(
    ("formula", "term"),
    [
        ("g * bs(x1, df=4)", "g:x1"),
        ("x1 * x2", "x1:x2"),
        ("te(cr(x1, df=3), cr(x2, df=3)) - 1", ""),
    ],
)
def test_curves_by_level_and_surfaces(formula, term):
    res = fit(f"y ~ {formula}")
    table = res.effects(term or formula.removesuffix(" - 1"))
    points = table.index.to_frame(index=False)
    base = table.index[150]
    rows = design(res, **points)
    assert_contrasts(res.effects(term or formula[:-4], base=base), res, rows - rows[150])
    assert_close(np.diff(table.effect), np.diff(res.predict(points)), 1e-7, floor=1e-10)


def test_a_number_that_is_also_a_factor_has_its_curve_at_the_levels():
    res = fit("y ~ year + C(year)")
    assert_close(np.diff(res.effects("year").effect), np.diff(res.predict({"year": range(15)})))


def test_a_glm_adds_exposure_and_claims():
    res = tariff()
    table, logs = res.effects("g", base="b", eform=True), res.effects("g", base="b")
    totals = DF.assign(mu=res.fittedvalues).groupby("g")[["years", "count", "mu"]].sum()
    assert_close(table[["exposure", "observed", "expected"]], totals)
    rates = res.predict(DF.iloc[[0, 0, 0]].assign(g=list("abc"))).to_numpy()
    assert_close(table.effect, rates / rates[1])
    assert_close(table[["lower", "upper"]], np.exp(logs[["lower", "upper"]]))


def test_a_slopes_credibility_is_its_own_levels_whatever_a_thin_level_does():
    rng = np.random.default_rng(0)
    g = np.repeat(np.arange(30), [2, *range(10, 155, 5)])
    x = np.r_[0.0, 0.01, rng.normal(size=len(g) - 2)]
    data = pd.DataFrame({"g": g, "x": x, "y": rng.normal(rng.normal(1, 0.2, 30)[g] * x)})
    table = fit("y ~ x * C(g)", data=data).effects("g:x")
    own = data.groupby("g")[["x", "y"]].apply(lambda rows: np.polyfit(rows.x, rows.y, 1)[0])
    deviations = own - np.average(own, weights=table.credibility)
    assert np.abs(table.credibility * deviations - table.effect).max() < 0.25 * table.effect.std()
    assert table.credibility[0] < 0.001 < 0.7 < table.credibility[29]


def test_a_surface_is_named_by_its_variables():
    res = fit("y ~ te(cr(x1, df=3), cr(x2, df=3), constraints='center')")
    pd.testing.assert_frame_equal(res.effects("x1:x2"), res.effects(res.tuning["terms"].index[0]))


@pytest.mark.parametrize(
    ("formula", "name"),
    [
        ("te(cr(x1, df=3), cr(year, df=3), constraints='center')", "year:x1"),
        ("te(cr(year, df=3), cr(x1, df=3), constraints='center')", "year:x1"),
        ("x1 * year", "year : x1"),
        ("x1 * bs(year, df=3)", "bs(year, df=3):x1"),
        ("g * x1 * year", "g:year:x1"),
    ],
)
def test_a_surface_runs_along_the_first_variable_named(formula, name):
    res = fit(f"y ~ {formula}")
    table = res.effects(name, at=[2, 7, 11])
    points = table.index.to_frame(index=False)
    assert list(points)[-2:] == ["x1", "year"]
    assert points.year.tolist() == [2, 7, 11] * (len(table) // 3)
    assert_close(np.diff(table.effect), np.diff(res.predict(points)), 1e-7, floor=1e-10)


def test_credibility_is_the_share_of_its_own_deviation_that_a_level_keeps():
    data = schools()
    res = fit("y ~ C(school)", data=data)
    table, means = res.effects("school"), data.groupby("school").y.mean()
    fitted = res.predict(table.index.to_frame())
    centre = (fitted - table.effect).mean()
    assert_close(table.credibility * (means - centre), table.effect, 0.02, floor=0.005)
    stein = fit("y ~ C(school)", "JS", data).effects("school")
    assert_close(stein.credibility, stein.effect / stein.unshrunk, 1e-6)
    assert (fit("y ~ C(school)", "OLS", data).effects("school").credibility == 1).all()


@pytest.mark.filterwarnings("ignore::savvyshrink.ShrinkageWarning")
@pytest.mark.parametrize("firm", [0, 3])
def test_a_claim_free_level_spoils_no_other(firm):
    data = DF.assign(count=DF["count"].where(DF.firm != firm, 0))
    table, ml = tariff(data).effects("firm"), tariff(data, "ML").effects("firm")
    assert np.isfinite(table.drop(columns="unshrunk")).all(axis=None)
    assert table.unshrunk[firm] == ml.effect[firm] == -np.inf
    assert table.observed[firm] == 0
    without = tariff(data[data.firm != firm], "ML").effects("firm")
    assert_close(ml.drop(firm)[["effect", "std_err"]], without[["effect", "std_err"]], 1e-4)
    assert_close(np.diff(table.unshrunk.drop(firm)), np.diff(without.effect), 1e-4)


def test_an_empty_cell_has_an_effect_but_no_unshrunk_value():
    table = fit("y ~ g * h", data=DF.query("g != 'a' or h != 'u'")).effects("g:h")
    assert table.unshrunk.isna().tolist() == (table.nobs == 0).tolist() == [True] + [False] * 5
    assert table.std_err.idxmax() == ("a", "u")


def test_absorbed_effects_are_those_of_dummies():
    res = ss.ShrinkageOLS.from_formula("y ~ x1", DF, absorb=["firm", "year"]).fit("OLS")
    dummies = fit("y ~ x1 + C(firm) + C(year)", "OLS")
    for factor in ("firm", "year"):
        assert_close(res.effects(factor), dummies.effects(factor), 1e-6)
    theirs = smf.ols("y ~ x1 + C(firm) + C(year)", DF).fit()
    assert_close(res.fvalue, theirs.f_test("x1").fvalue)


def test_errors_are_near_the_conditional_deviations_of_lme4():
    table, lme4 = fit("y ~ x + C(school)", data=schools()).effects("school"), FROM_R["lme4"]
    assert (np.abs(table.effect - lme4["effect"]) < 0.1 * np.array(lme4["sd"])).all()
    # lme4 takes the variances and the fixed effects as known, and does not centre its effects.
    assert_close(table.std_err, lme4["sd"], 0.12)


def test_a_curve_is_near_that_of_mgcv():
    mgcv, res = FROM_R["mgcv"], fit("wave ~ bs(x, df=15) + C(school)", data=schools())
    table = res.effects("x", at=mgcv["x"])
    assert (np.abs(table.effect - mgcv["effect"]) < 0.5 * np.array(mgcv["se"])).all()
    assert_close(table.std_err, mgcv["se"], 0.25)


def test_effects_need_no_rows(tmp_path):
    res = tariff(formula="count ~ bs(x1, df=5) + C(g)")
    res.save(tmp_path / "fit", remove_data=True)
    for term in ("g", "x1"):
        pd.testing.assert_frame_equal(ss.load(tmp_path / "fit").effects(term), res.effects(term))


def test_nothing_is_square_in_the_levels():
    data = schools(30_000)
    res = fit("y ~ x + C(school)", data=data)
    new = data.iloc[:5000].assign(school=-1)
    tracemalloc.start()
    table, text = res.effects("school"), res.summary().as_text()
    res.get_prediction(new, unseen="average").summary_frame()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200e6
    assert np.isfinite(table).all(axis=None)
    assert len(text.splitlines()) < 40


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda res: res.effects("frim"), "Did you mean 'firm'"),
        (lambda res: res.effects("g:firm"), "Unknown term"),
        (lambda res: res.effects("g", base="B"), "Did you mean 'b'"),
        (lambda res: res.effects("g", at=[1]), "Leave it out for a factor"),
        (lambda res: res.effects("x1", base=(1, 2)), "one value for each"),
        (lambda _: ss.ShrinkageOLS(DF.y, DF[["x1"]]).fit().effects("x1"), "needs a formula"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(tariff())
