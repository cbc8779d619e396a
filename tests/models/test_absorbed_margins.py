"""What absorbed effects span counts as a margin of an interaction, as if written with ``*``."""

import io
import tracemalloc

import dask.dataframe as dd
import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from samples import assert_close

import savvyshrink as ss
from savvyshrink.linalg.matrices import to_dense
from savvyshrink.moments import dummies

BOTH = ["unit", "year"]
EVENT = "C(year, Treatment(2002))"
TREATED = ["dose", "flag", "arm"]


def panel(units=18, years=6, seed=0):
    """Unbalanced. `dose`, `flag` and `arm` are one treatment as a number, a boolean and text."""
    rng = np.random.default_rng(seed)
    rows = np.flatnonzero(rng.random(2 * units * years) < 0.85) // 2
    unit, time = np.divmod(rows, years)
    df = pd.DataFrame({"unit": unit, "year": 2000 + time, "flag": unit % 3 == 0})
    df = df.assign(dose=df.flag * 1, arm=np.where(df.flag, "new", "control"), one="only")
    df["sector"], df["age"] = np.array([*"abcd"])[unit % 4], rng.uniform(20, 60, units)[unit]
    df["x"], df["g"] = rng.normal(5, 1, len(df)), rng.choice([*"pqr"], len(df))
    eta = rng.normal(0, 0.3, units)[unit] + time * rng.normal(0, 0.1, units)[unit]
    eta += 0.1 * df.x + 0.5 * df.flag * (time > 2)
    return df.assign(y=rng.normal(eta, 0.3), count=rng.poisson(3 * np.exp(eta)))


DF = panel()


def absorbing(terms, absorb=BOTH, df=DF, family=None):
    if family:
        return ss.ShrinkageGLM.from_formula(f"count ~ {terms}", df, family=family, absorb=absorb)
    return ss.ShrinkageOLS.from_formula(f"y ~ {terms}", df, absorb=absorb)


def event_dummies():
    years = [year for year in range(2000, 2006) if year != 2002]
    return DF.assign(**{f"d{year}": DF.dose * (DF.year == year) for year in years}), " + ".join(
        f"d{year}" for year in years
    )


@pytest.mark.parametrize(
    ("terms", "absorb", "starred"),
    [
        ("C(unit):year", BOTH, "C(unit)*year"),
        ("C(unit):x", ["unit"], "C(unit) + C(unit):x"),
        ("C(unit, Sum):bs(year, df=3)", BOTH, "C(unit, Sum)*bs(year, df=3)"),
        *((f"{EVENT}:{each}", BOTH, f"{EVENT}*{each}") for each in TREATED),
        ("flag:I(year > 2002)", BOTH, "flag*I(year > 2002)"),
        ("sector:g", ["unit"], "sector + sector:g"),
        (
            "C(year):flag:sector",
            ["year", "flag:sector"],
            "C(year) + flag*sector + C(year):flag:sector",
        ),
        ("sector:g", ["year"], "sector:g"),
    ],
)
def test_the_columns_are_those_that_patsy_adds_to_the_margins(terms, absorb, starred):
    model, expected = absorbing(terms, absorb), patsy.dmatrix(starred, DF, return_type="dataframe")
    own = list(expected.design_info.term_slices.values())[-1]
    assert model.exog_names == list(expected.columns[own])
    assert_close(model.exog, expected.iloc[:, own], floor=1e-12)


def cell_values(dataset, term):
    cells = np.ones((len(DF), 1))
    for margin in term.margins:
        if margin.levels is None:
            values = np.asarray(patsy.dmatrix("0 + " + margin.name, DF))
        else:
            values = np.eye(margin.size)[dataset.margin_values(margin.name, DF)]
        cells = (values[:, :, None] * cells[:, None]).reshape(len(DF), -1)
    return cells


@pytest.mark.parametrize("seed", range(40))
def test_the_columns_give_every_cell(seed):
    rng = np.random.default_rng(seed)
    pool = ["C(unit)", "year", EVENT, "flag", "C(sector, Sum)", "cr(age, df=3)", "x", "g", "one"]
    terms = [":".join(rng.choice(pool, rng.integers(1, 4), replace=False)) for _ in range(3)]
    absorb = [BOTH, ["unit"], ["year", "g"], ["sector:year", "unit"]][seed % 4]
    dataset = absorbing(" + ".join(terms), absorb).dataset
    x = dataset.evaluate(lambda block: to_dense(block.x), range(dataset.width)).to_numpy()
    for term in (each for own in dataset.terms for each in (own, *own.implied)):
        assert_close(x @ term.indicators, cell_values(dataset, term), floor=1e-9)


@pytest.mark.parametrize("treated", TREATED)
@pytest.mark.parametrize("family", [None, "poisson"])
def test_an_event_study_equals_statsmodels_with_dummies(treated, family):
    df, events = event_dummies()
    terms = f"{events} + C(unit) + C(year)"
    if family:
        theirs = smf.glm(f"count ~ {terms}", df, family=sm.families.Poisson()).fit(tol=1e-12)
    else:
        theirs = smf.ols(f"y ~ {terms}", df).fit()
    ours = absorbing(f"{EVENT}:{treated}", family=family).fit("ML" if family else "OLS")
    assert_close(ours.params, theirs.params[-5:], 1e-6)
    assert_close(ours.bse, theirs.bse[-5:], 1e-5)
    assert_close(ours.predict(DF[:9]), theirs.fittedvalues[:9], 1e-6)


@pytest.mark.filterwarnings("ignore:::pyfixest")
@pytest.mark.parametrize("treated", TREATED)
def test_an_event_study_equals_pyfixest(treated):
    pf = pytest.importorskip("pyfixest")
    formula, demeaner = "y ~ i(year, dose, ref=2002) | unit + year", pf.MapDemeaner(fixef_tol=1e-12)
    theirs = pf.feols(formula, DF, vcov={"CRV1": "unit"}, demeaner=demeaner)
    ours = absorbing(f"{EVENT}:{treated}").fit(
        "OLS", cov_type="cluster", cov_kwds={"groups": "unit"}
    )
    assert_close(ours.params, theirs.coef(), 1e-8)
    assert_close(ours.bse, theirs.se(), 1e-8)


@pytest.mark.parametrize("family", [None, "poisson"])
@pytest.mark.parametrize("absorb", [BOTH, ["unit"]])
def test_neither_origin_nor_coding_matters_to_trends(absorb, family):
    spellings = "C(unit):year", "C(unit, Sum):I(year - 2003)", "C(unit, Treatment(7)):I(12 * year)"
    first, *others = (absorbing(f"x + {each}", absorb, family=family).fit() for each in spellings)
    assert first.tuning["terms"].edf["C(unit):year"] > 8
    new = DF[:3].assign(unit=[0, 1, 99])
    for other in others:
        assert_close(other.fittedvalues, first.fittedvalues, 1e-5)
        assert_close(
            other.predict(new, unseen="average"), first.predict(new, unseen="average"), 1e-5
        )
        for name in absorb:
            pd.testing.assert_frame_equal(other.effects(name), first.effects(name), atol=1e-5)


@pytest.mark.filterwarnings("ignore::savvyshrink.RankWarning")
@pytest.mark.parametrize(
    ("terms", "margins"),
    [
        ("C(unit):year", ["C(unit)", "year"]),
        ("sector:bs(year, df=4)", ["sector", "bs(year, df=4)"]),
        ("C(year):cr(age, df=3, constraints='center')", ["cr(age, df=3, constraints='center')"]),
        *((f"C(year):{each}", [each]) for each in TREATED),
    ],
)
def test_the_default_equals_leaving_dummies_and_margins_free(terms, margins):
    free = list(dict.fromkeys(["C(unit)", "C(year)", *margins]))
    written = ss.ShrinkageOLS.from_formula(f"y ~ {' + '.join(free)} + x + {terms}", DF)
    ours, theirs = absorbing(f"x + {terms}").fit(), written.fit(free=free)
    assert_close(ours.fittedvalues, theirs.fittedvalues, floor=1e-6)
    assert_close(ours.edf, theirs.edf, 1e-5)


@pytest.mark.parametrize("contrast", ["Treatment(2002)", "Sum"])
def test_effects_hold_the_main_effects_that_were_absorbed(contrast):
    res = absorbing(f"C(year, {contrast}):arm").fit("OLS")
    grid = DF[["unit", "arm"]].drop_duplicates().merge(DF.year.drop_duplicates(), how="cross")
    theirs = smf.ols("y ~ C(unit) + C(year) + " + event_dummies()[1], event_dummies()[0]).fit()
    events = {
        f"d{year}": (grid.arm == "new") * (grid.year == year) * 1 for year in range(2000, 2006)
    }
    grid["mean"] = theirs.predict(grid.assign(**events))
    cells = grid.groupby(["year", "arm"])["mean"].mean()
    expected = {"year:arm": cells, "unit": grid.groupby("unit")["mean"].mean()}
    expected |= {name: cells.groupby(name).mean() for name in ("year", "arm")}
    for name, means in expected.items():
        assert_close(res.effects(name).effect, means - means.mean(), floor=1e-9)
    assert_close(res.effects("year:arm").nobs, DF.groupby(["year", "arm"]).size())


def test_a_number_has_slopes_by_level_and_no_effect_of_its_own():
    res = absorbing(f"{EVENT}:dose").fit()
    assert_close(res.effects("year:dose", base=2002).effect.drop(2002), res.params)
    with pytest.raises(ValueError, match="'dose' is constant within the absorbed 'unit'"):
        res.effects("dose")


def test_a_cell_with_no_unit_does_not_depend_on_the_responses_origin():
    terms = "C(year):C(arm, levels=['control', 'new', 'planned'])"
    low, high = (absorbing(terms, df=DF.assign(y=DF.y + shift)).fit() for shift in (0, 100))
    assert_close(low.effects("year:arm").effect, high.effects("year:arm").effect, floor=1e-6)


def test_an_interaction_that_is_left_with_no_column_is_left_out():
    res, plain = absorbing("x + one:sector").fit(), absorbing("x").fit()
    pd.testing.assert_frame_equal(res.effects("unit"), plain.effects("unit"))


@pytest.mark.parametrize("terms", ["C(unit):year", f"{EVENT}:arm", "sector:bs(year, df=4)"])
@pytest.mark.parametrize("remove_data", [False, True])
def test_a_saved_fit_is_the_same_and_is_its_own_target(terms, remove_data):
    res, file = absorbing(terms).fit(), io.BytesIO()
    res.save(file, remove_data=remove_data)
    loaded = ss.load(io.BytesIO(file.getvalue()))
    assert_close(loaded.predict(DF), res.fittedvalues)
    pd.testing.assert_frame_equal(loaded.effects("unit"), res.effects("unit"))
    if not remove_data:
        assert_close(loaded.model.fit().params, res.params)
    recoded = terms.replace("C(unit):year", "C(unit, Sum):I(year - 2003)").replace("2002", "2004")
    target = absorbing(recoded).fit(target=loaded).record.recipe.target
    # The absorbed effects are free, so the target matters only up to them.
    aimed = absorbing(recoded).exog @ target[: len(res.params)]
    gap = smf.ols("gap ~ C(unit) + C(year)", DF.assign(gap=aimed - res.fittedvalues)).fit()
    assert_close(gap.resid, 0, floor=1e-8)


@pytest.mark.parametrize("treated", TREATED)
@pytest.mark.parametrize("switches", [False, True])
def test_partitions_agree_on_what_is_constant(treated, switches):
    # A unit that switches is constant within each partition, but not over them all.
    df = DF.sort_values("year", ignore_index=True)
    late = df.index >= len(df) // 2
    df.loc[late & (df.unit == 1) & switches, TREATED] = [1, True, "new"]
    parts = dd.concat([dd.from_pandas(df[rows], 1) for rows in (~late, df.index < 0, late)])
    ours, theirs = (absorbing(f"g:{treated}", df=data).fit() for data in (parts, df))
    assert ours.params.index.equals(theirs.params.index)
    assert len(ours.params) == (3 if treated == "dose" else 5) - (not switches)
    assert_close(ours.params, theirs.params, 1e-6)


def test_the_origin_does_not_matter_to_iterated_effects(monkeypatch):
    monkeypatch.setattr(dummies, "MAX_FACTORISED", 0)
    df = panel(units=200).assign(job=lambda df: np.random.default_rng(0).integers(0, 160, len(df)))
    raw, centred = (
        absorbing(f"{EVENT}:arm + sector:{year}", [*BOTH, "job"], df).fit()
        for year in ("year", "I(year - 2003)")
    )
    assert_close(raw.params, centred.params, 1e-5)


def test_nothing_is_square_in_the_absorbed_levels():
    df = panel(units=10_000, years=4)
    tracemalloc.start()
    try:
        res = absorbing(f"{EVENT}:arm + sector:year", df=df).fit()
        for name in ("unit", "year:arm"):
            assert np.isfinite(res.effects(name).std_err).all()
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()
