"""Made-up rows beside absorbed effects that hold an interaction's main effects."""

import pickle
import tracemalloc

import dask.dataframe as dd
import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.formula.api as smf
from samples import assert_close

import savvyshrink as ss

BOTH, YEARS = ["unit", "year"], range(2000, 2005)


def panel(units=20, seed=0):
    """Each unit is the same whatever the seed. `dose` and `arm` are one treatment."""
    rng, own = np.random.default_rng(seed), np.random.default_rng(99).normal(0, 1, (units, 3))
    rows = np.flatnonzero(rng.random(10 * units) < 0.9) // 2
    unit, time = np.divmod(rows, 5)
    df = pd.DataFrame({"unit": unit, "year": 2000 + time, "dose": (unit % 3 == 0) * 1})
    df["arm"], df["sector"] = np.where(df.dose, "new", "old"), np.array([*"abcd"])[unit % 4]
    df["age"], df["x"] = 40 + 9 * own[unit, 0], rng.normal(5, 1, len(df))
    df["g"] = rng.choice([*"pqr"], len(df))
    eta = 0.3 * own[unit, 1] + 0.1 * time * own[unit, 2] + 0.1 * df.x + 0.3 * df.dose * (1 + time)
    return df.assign(y=rng.normal(eta, 0.3), count=rng.poisson(3 * np.exp(eta)))


DF = panel()
THREE_WAY = "{0}:arm + {0}:sector + {0}:arm:sector"
# Each model in two codings, with what it absorbs.
MODELS = [
    ("C(year, Treatment(2002)):arm", "C(year, Sum):C(arm, Sum)", BOTH),
    ("C(year):dose", "C(year, Treatment(2003)):I(5 - dose)", BOTH),
    ("C(year):age + arm:x", "C(year, Sum):I(age - 30) + arm:I(x - 9)", BOTH),
    ("arm:year + sector:year", "arm:I(year - 2002) + C(sector, Sum):I(year - 2002)", BOTH),
    ("C(unit):x + C(year):arm", "C(unit, Sum):I(x - 9) + C(year, Sum):arm", BOTH),
    (THREE_WAY.format("C(year)"), THREE_WAY.format("C(year, Sum)"), BOTH),
    ("C(unit):year", "C(unit, Treatment(5)):I(year - 2002)", BOTH),
]


def fit(terms, absorb=BOTH, df=DF, method="OLS", **options):
    return ss.ShrinkageOLS.from_formula(f"y ~ {terms}", df, absorb=absorb).fit(method, **options)


def units_by_year(df=DF):
    units = df[["unit", "dose", "arm", "sector", "age"]].drop_duplicates()
    return units.merge(pd.DataFrame({"year": YEARS, "x": 4.0, "g": "q"}), how="cross")


def with_dummies(terms, df=DF):
    """Least squares' coefficients and covariance, and what makes rows of its design."""
    x = patsy.dmatrix(f"C(unit) + C(year) + {terms}", df)
    inverse = np.linalg.pinv(x, 1e-11)
    params = inverse @ df.y
    scale = np.sum((df.y - x @ params) ** 2) / (len(df) - round(np.trace(inverse @ x)))

    def design(new):
        return np.asarray(patsy.dmatrix(x.design_info, new))

    return params, scale * inverse @ inverse.T, design


@pytest.mark.parametrize(
    ("terms", "written"),
    [
        ("C(year, Treatment(2002)):arm", "C(year):arm"),
        ("C(year, Treatment(2004)):dose", "C(year):dose"),
        ("C(unit):x + C(year):arm", "C(unit):x + C(year):arm"),
    ],
)
def test_a_new_unit_is_the_average_of_those_with_its_treatment(terms, written):
    grid, (params, cov, design) = units_by_year().assign(x=DF.x.mean()), with_dummies(written)
    rows = pd.DataFrame(design(grid)).groupby([grid.arm, grid.year]).transform("mean").to_numpy()
    spread = pd.Series(design(grid) @ params).groupby(grid.unit).mean().var()
    res, new = fit(terms), grid.assign(unit=99)
    loaded = pickle.loads(pickle.dumps(res))
    loaded.remove_data()
    for each in res, loaded:
        found = each.get_prediction(new, unseen={"unit": "average"})
        assert_close(found.predicted_mean, rows @ params, 1e-8)
        assert_close(found.se_mean**2, (rows @ cov * rows).sum(axis=1) + spread, 1e-8)
    lazy = res.predict(dd.from_pandas(new, 2), unseen="average")
    assert_close(lazy.compute(), rows @ params, 1e-8)


def test_numbers_and_new_combinations_are_matched_by_regression():
    df = DF[(DF.arm == "old") | (DF.sector != "a")]
    terms, grid = "C(year):arm + C(year):sector + C(year):age", units_by_year(df)
    params, _, design = with_dummies(terms, df)
    between = smf.ols("mu ~ C(year) * (arm + sector + age)", grid.assign(mu=design(grid) @ params))
    new = grid.assign(unit=99, arm="new", age=33.0)
    assert_close(fit(terms, df=df).predict(new, unseen="average"), between.fit().predict(new), 1e-8)


@pytest.mark.parametrize(("first", "second", "absorb"), MODELS)
def test_nothing_depends_on_the_coding(first, second, absorb):
    """In the three-way model some cells have no rows."""
    models = (
        ss.ShrinkageGLM.from_formula(f"count ~ {terms}", DF, family="poisson", absorb=absorb)
        for terms in (first, second)
    )
    (a, b), grid = (model.fit() for model in models), units_by_year()
    for new in {}, {"unit": 99}, {"year": 2007}, {"unit": 99, "year": 2007, "sector": "z"}:
        frames = [
            each.posterior.get_prediction(grid.assign(**new), unseen="average").summary_frame()
            for each in (a, b)
        ]
        assert_close(*frames, 1e-5)
    for name in ["unit", "year", "arm"][: 2 + ("arm" in first)]:
        pd.testing.assert_frame_equal(a.effects(name), b.effects(name), atol=1e-6)


@pytest.mark.parametrize("terms", ["C(year):arm", "C(unit):x + C(year):dose"])
def test_expected_totals_are_those_at_the_average_unit(terms):
    model = ss.ShrinkageGLM.from_formula(f"count ~ {terms}", DF, family="poisson", absorb=BOTH)
    res, units = model.fit(), DF[["unit", "arm", "dose"]].drop_duplicates()
    eta = pd.DataFrame(
        [res.predict(DF.assign(**each), which="linear") for each in units.to_dict("records")]
    )
    averages = {"unit": eta.mean(), "arm": eta.groupby(units.arm.to_numpy()).mean().mean()}
    for name in ["unit", "arm"][: 1 + ("arm" in terms)]:
        expected = np.exp(averages[name]).groupby(DF[name]).sum()
        assert_close(res.effects(name).expected_at_average, expected)


def test_there_are_no_totals_that_the_columns_cannot_give():
    model = ss.ShrinkageGLM.from_formula("count ~ x:dose", DF, family="poisson", absorb="unit")
    assert model.fit().effects("unit").expected_at_average.isna().all()


def test_a_curve_in_a_part_of_an_absorbed_pair():
    res = fit("g + g:bs(year, df=3)", "sector:year")
    x = patsy.dmatrix("sector:C(year) + g * bs(year, df=3)", DF)
    cells = [sorted(set(DF[name])) for name in ("g", "year", "sector")]
    grid = pd.MultiIndex.from_product(cells, names=["g", "year", "sector"]).to_frame(index=False)
    grid["mu"] = patsy.dmatrix(x.design_info, grid) @ np.linalg.lstsq(x, DF.y, 1e-11)[0]
    for name in "year", "g:year":
        means = grid.groupby(name.split(":")).mu.mean()
        assert_close(res.effects(name).effect, means - means.mean(), 1e-8)
    with pytest.raises(ValueError, match=r"'year' has the level 2001\.5"):
        res.effects("year", at=[2001.5])


def test_the_reference_units_trend_is_as_credible_as_any():
    grid = units_by_year()
    df = grid.assign(y=np.random.default_rng(0).normal(0.05 * grid.unit * (grid.year - 2002)))
    res = fit("C(unit):year", df=df, method="auto")
    signal = np.var(YEARS) * len(YEARS) * res.tuning["terms"].spread["C(unit):year"] ** 2
    assert_close(res.effects("unit:year").credibility, signal / (signal + res.scale), 1e-6)


LATER = panel(24, seed=1).query("unit not in (0, 7)")


@pytest.mark.parametrize(
    ("first", "second", "alike"),
    [(*MODELS[0][:2], "arm"), (*MODELS[4][:2], "arm"), (*MODELS[6][:2], "g")],
)
def test_a_carried_unit_moves_as_those_like_it_did(first, second, alike):
    old = fit(first, method="auto")
    res, grid = fit(second, df=LATER, method="auto", target=old), units_by_year()
    is_gone, groups = grid.unit.isin([0, 7]), [grid[alike], grid.year]
    for each in res, pickle.loads(pickle.dumps(res)):
        change = each.predict(grid) - old.predict(grid)
        others = change.mask(is_gone).groupby(groups).transform("mean")
        assert_close(change[is_gone], others[is_gone], 1e-7)
        assert np.isfinite(each.predict(grid.assign(unit=99), unseen="average")).all()
    assert list(res.effects("unit").index) == sorted(set(LATER.unit))


def test_a_unit_is_carried_from_dummies_to_absorbed_effects():
    old = ss.ShrinkageOLS.from_formula("y ~ C(unit) * x", DF).fit()
    res, grid = fit("C(unit):x", "unit", LATER, "auto", target=old), units_by_year()
    change, is_gone = res.predict(grid) - old.predict(grid), grid.unit.isin([0, 7])
    assert_close(change[is_gone], change[~is_gone].mean(), 1e-7)


def test_nothing_is_square_in_the_absorbed_levels():
    df = panel(6_000)
    model = ss.ShrinkageGLM.from_formula(
        "count ~ C(year):arm + x + x:age", df, family="poisson", absorb=BOTH
    )
    res = model.fit("ML")
    tracemalloc.start()
    try:
        found = res.get_prediction(df.assign(unit=-1 - df.unit), unseen="average")
        assert np.isfinite(found.se_mean).all()
        assert np.isfinite(res.effects("unit").expected_at_average).all()
        assert tracemalloc.get_traced_memory()[1] < 150e6
    finally:
        tracemalloc.stop()
