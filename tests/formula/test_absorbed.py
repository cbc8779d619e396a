"""``absorb=`` appends plain dummies, after dropping the rows that they would fit exactly."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import patsy
import pytest
from numpy.testing import assert_allclose

from savvyshrink.data import Extras
from savvyshrink.families.support import REAL_LINE, Support
from savvyshrink.formula import from_formula
from savvyshrink.linalg.matrices import to_dense

COUNTS, BINOMIAL = Support("poisson", 0), Support("binomial", 0, 1)


@pytest.fixture
def df():
    rng = np.random.default_rng(0)
    n = 200
    labels = {"g": rng.choice([*"abc"], n), "year": rng.integers(2001, 2005, n)}
    numbers = {"y": rng.poisson(0.7, n), "x": rng.normal(size=n), "firm": rng.integers(0, 9, n)}
    return pd.DataFrame(labels | numbers).assign(
        thin=rng.integers(0, 120, n), other=rng.integers(0, 50, n)
    )


def build(formula, data, absorb, support=REAL_LINE, **extras):
    env = patsy.EvalEnvironment.capture(1)
    return from_formula(
        formula, data, env=env, support=support, extras=Extras(**extras), absorb=absorb
    )


def columns_of(dataset, new=None, **options):
    arguments = (lambda block, *_: to_dense(block.x)), range(dataset.width)
    if new is None:
        return dataset.evaluate(*arguments)
    return dataset.evaluate_new(new, *arguments, **options)


def prune(data, factors, is_bad):
    while (bad := np.any([data.groupby(f).y.transform(is_bad) for f in factors], axis=0)).any():
        data = data[~bad]
    return data


@pytest.mark.parametrize("intercept", ["", "0 + "])
def test_the_largest_factor_stands_in_for_the_intercept(df, intercept):
    dataset = build(f"y ~ {intercept}x + g", df, ["year", "firm"])
    assert dataset.names == ("g[T.b]", "g[T.c]", "x")
    assert [(t.name, t.absorbed) for t in dataset.terms[2:]] == [("year", True), ("firm", True)]
    dummies = {name: pd.get_dummies(df[name]).to_numpy(float) for name in ("g", "year", "firm")}
    x = np.c_[dummies["g"][:, 1:], df.x, dummies["year"][:, 1:], dummies["firm"]]
    assert_allclose(columns_of(dataset), x)
    assert_allclose(columns_of(dataset.without_rows(), df[::-7]), x[::-7])
    assert_allclose(patsy.build_design_matrices([dataset.design_info], df)[0], x[:, :3])
    for term in dataset.terms:
        assert_allclose(x @ term.indicators, dummies.get(term.name, df[["x"]]), atol=1e-12)


def test_combined_levels_and_a_column_that_the_formula_also_uses(df):
    dataset = build("y ~ x:year", df, ["g : year", "year:g", "year"])
    _, combined, year = dataset.terms
    assert (combined.name, combined.variables, year.variables) == (
        "g:year",
        ("g", "year"),
        ("year",),
    )
    pairs = list(zip(df.g, df.year, strict=True))
    assert combined.levels.tolist() == sorted(set(pairs))
    x = columns_of(dataset, df).to_numpy()
    assert_allclose(x[:, 0], df.x * df.year)
    assert combined.levels[x[:, combined.columns].argmax(axis=1)].tolist() == pairs


@pytest.mark.parametrize("support", [REAL_LINE, COUNTS, BINOMIAL])
@pytest.mark.parametrize("partitions", [0, 3])
def test_rows_that_the_effects_fit_exactly_are_dropped_and_counted(df, support, partitions):
    df["y"] = df.y.clip(upper=1)
    is_constant = {
        REAL_LINE: lambda y: False,
        COUNTS: lambda y: not y.any(),
        BINOMIAL: lambda y: y.nunique() == 1,
    }
    absorb = ["thin", "firm" if support is BINOMIAL else "other"]
    several = prune(df, absorb, lambda y: len(y) == 1)
    expected = prune(several, absorb, is_constant[support])
    with dask.config.set(scheduler="sync"):
        dataset = build(
            "y ~ x", dd.from_pandas(df, partitions) if partitions else df, absorb, support
        )
        (x,) = dask.compute(columns_of(dataset))
    assert_allclose(x[0], expected.x)
    assert dataset.dropped["singleton"] == len(df) - len(several) > 0
    assert dataset.dropped["separated"] == len(several) - len(expected)
    assert dataset.terms[1].levels.tolist() == sorted(set(expected.thin))


def test_a_row_that_counts_twice_is_no_singleton(df):
    assert build("y ~ x", df, "thin", freq_weights=2).dropped["singleton"] == 0
    assert build("s + f ~ x", df.assign(s=1, f=1), "thin", BINOMIAL).dropped["singleton"] == 0


def test_a_missing_cluster_id_can_leave_a_singleton(df):
    df["cluster"] = df.firm.mask(df.g == "a")
    grouped = build("y ~ center(x)", df, "thin").with_groups("cluster")
    assert grouped.index.equals(prune(df.dropna(), ["thin"], lambda y: len(y) == 1).index)


@pytest.mark.parametrize(
    ("formula", "absorb", "message"),
    [
        ("y ~ x", ["frim"], "Did you mean 'firm'"),
        ("y ~ x", "firm^year", "'a:b' for the combined"),
        ("y ~ x", [np.arange(200)], "names of the data's columns"),
        ("y ~ g", "x", "200 are alone in a level"),
    ],
)
def test_a_bad_absorb_is_named(df, formula, absorb, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build(formula, df, absorb)


def test_unseen_levels_raise_or_are_missing_or_are_marked(df):
    dataset = build("y ~ g * x", df, ["firm:year"])
    new = df[:4].assign(g=["a", "new", "b", "c"], firm=[1, 1, 99, 1], x=[1, 2, 3, np.nan])
    with pytest.raises(ValueError, match=r"'g' has the level 'new'.*unseen='average'"):
        columns_of(dataset, new)
    with pytest.raises(ValueError, match="Did you mean 'average'"):
        columns_of(dataset, new, unseen="averge")
    x = columns_of(dataset, new, unseen="nan")
    assert_allclose(x[:1], columns_of(dataset, new[:1]))
    assert x[1:].isna().all(axis=None)
    assert columns_of(dataset, new[1:2], unseen="nan").isna().all(axis=None)

    def marks(block, margins):
        return np.c_[margins["g"], margins["firm:year"] < 0, margins["x"]]

    found = dataset.evaluate_new(new, marks, range(3), unseen="average")
    assert_allclose(found, [[0, 0, 1], [-1, 0, 2], [1, 1, 3], [np.nan] * 3])


@pytest.mark.parametrize("partitions", [0, 3])
def test_one_margin_on_a_grid_over_its_span(df, partitions):
    data = dd.from_pandas(df, partitions) if partitions else df
    dataset = build("y ~ g * bs(x, df=4) + C(year)", data, None).without_rows()
    assert list(dataset.spans) == ["x"]
    assert_allclose(dataset.spans["x"], df.x.agg(["min", "mean", "max"]))
    assert dataset.terms[-1].margins[1].reads == ("x",)
    assert_allclose(
        dataset.margin_values("bs(x, df=4)", df[["x"]]), patsy.bs(df.x, df=4), atol=1e-14
    )
    assert dataset.margin_values("g", {"g": ["c", "a"]}).tolist() == [2, 0]
