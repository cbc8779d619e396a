"""Predictions for rows outside the span of the training rows. Any unexpected warning fails."""

import pickle
import warnings

import numpy as np
import pytest
from samples import assert_close, regression, survey

import savvyshrink as ss
from savvyshrink.linalg.gram import Gram
from savvyshrink.moments import dummies


def frame(n=240, firms=24):
    df = survey(n).assign(firm=np.arange(n) % firms, never=0.0)
    sizes = np.random.default_rng(1).integers(0, 9, firms)[df.firm]
    return df.assign(
        total=df.x1 + df.x2, rest=1 - df.x1, sector=df.firm % 4, size=sizes, twice=2 * sizes
    )


DF = frame()


def fit(formula, method="auto", data=DF, **options):
    model = ss.ShrinkageGLM if "family" in options else ss.ShrinkageOLS
    with pytest.warns(ss.RankWarning):
        return model.from_formula(formula, data, **options).fit(method)


def broken(data, column):
    """Three rows, of which the middle one has another value."""
    return data[:3].assign(**{column: data[column][:3] + np.array([0, 1, 0])})


@pytest.mark.parametrize("firms", [24, 160])
@pytest.mark.parametrize(
    ("formula", "method", "column", "options"),
    [
        ("y ~ x1 + x2 + total", "auto", "total", {}),
        ("y ~ x1 + x2 + total", "OLS", "x1", {}),
        ("y ~ x1 + x2 + total", "GSR", "x2", {}),
        ("y ~ I(1e9 * x1) + I(x2 / 1e9) + total", "OLS", "x2", {}),
        ("count ~ x1 + x2 + total", "auto", "total", {"family": "poisson", "exposure": "years"}),
        ("y ~ x1 + never", "auto", "never", {}),
        ("y ~ x1 + rest + C(firm) + C(sector)", "auto", "rest", {}),
        ("y ~ size + twice + C(firm)", "auto", "twice", {}),
        ("y ~ C(firm) + C(sector)", "OLS", "sector", {}),
        ("y ~ x1 + size", "auto", "size", {"absorb": "firm"}),
    ],
)
def test_only_a_row_that_breaks_a_dependency_is_warned_of(formula, method, column, options, firms):
    data = frame(10 * firms, firms)
    res = fit(formula, method, data, **options)
    for each in res, pickle.loads(pickle.dumps(res)):
        assert_close(each.predict(data), res.fittedvalues)
        for call in each.predict, each.get_prediction:
            with pytest.warns(ss.RankWarning, match="not in 1 of the new rows") as caught:
                call(broken(data, column))
            assert [warning.filename for warning in caught] == [__file__]


def test_rows_far_from_the_data_may_still_keep_it():
    res, x1 = fit("y ~ x1 + x2 + total"), np.array([0, 1e-12, 0.1, 1e12])
    res.predict({"x1": x1, "x2": x1 / 3, "total": x1 + x1 / 3})


def test_arrays_and_dask():
    dd = pytest.importorskip("dask.dataframe")
    columns = ["x1", "x2", "total"]
    with pytest.warns(ss.RankWarning):
        res = ss.ShrinkageOLS(DF.y, DF[columns]).fit()
    res.predict(dd.from_pandas(DF[columns], 2)).compute()
    with pytest.warns(ss.RankWarning, match="'x1', 'x2', 'total' were collinear"):
        res.predict(np.eye(3))
    with pytest.warns(ss.RankWarning):
        res.predict(dd.from_pandas(broken(DF[columns], "x1"), 2)).compute()


@pytest.mark.parametrize("column", ["sector", "size"])
def test_a_prior_on_the_levels_settles_it(column):
    formula = "y ~ size + C(sector) + C(firm)"
    ss.ShrinkageOLS.from_formula(formula, DF).fit().predict(broken(DF, column))
    fit(formula + " + x1 + x2 + total").predict(broken(DF, column))


def test_more_columns_than_rows():
    (y, x), new = regression(20, 50), regression(5, 50, seed=1)[1]
    for method in "auto", "RR", "St":
        ss.ShrinkageOLS(y, x).fit(method).predict(new)
    with pytest.warns(ss.RankWarning):
        repeated = ss.ShrinkageOLS(np.r_[y, y[0] + 1], np.r_[x, x[:1]]).fit()
    repeated.predict(new)


def test_an_averaged_level_is_judged_as_the_average():
    res = fit("y ~ C(g, levels=list('zabc'))", "OLS")
    res.predict({"g": ["new"]}, unseen="average")
    with pytest.warns(ss.RankWarning):
        res.predict({"g": ["z"]}, unseen="average")


def test_absorbed_effects_that_were_iterated(monkeypatch):
    monkeypatch.setattr(dummies, "MAX_FACTORISED", 100)
    data = frame(4000, 200)
    # Odd and even firms share no worker, so one more level must be taken as a reference.
    data["worker"] = 2 * np.random.default_rng(0).integers(0, 90, 4000) + data.firm % 2
    res = fit("y ~ x1 + size", data=data, absorb=["firm", "worker"])
    assert_close(res.predict(data), res.fittedvalues)
    with pytest.warns(ss.RankWarning):
        res.predict(broken(data, "size"))


def test_a_fit_of_full_rank_checks_nothing(monkeypatch):
    res = ss.ShrinkageOLS.from_formula("y ~ x1 + g", DF).fit()
    monkeypatch.delattr(Gram, "null_space")
    res.predict(DF)


@pytest.mark.filterwarnings("ignore::savvyshrink.ShrinkageWarning")
@pytest.mark.parametrize("seed", range(6))
def test_separated_training_rows_are_not_warned_of(seed):
    data = survey(120, seed).assign(firm=np.random.default_rng(seed).integers(0, 200, 120))
    data["count"] //= 5
    formula = "count ~ 0 + te(cr(x1, df=4), cr(x2, df=3)) + C(firm)"
    res = ss.ShrinkageGLM.from_formula(formula, data, family="poisson").fit("ML")
    with warnings.catch_warnings(action="error"):
        res.predict(data, which="linear")
