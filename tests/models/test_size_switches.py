"""A fit is the same on either side of each size at which the code takes another route."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from random_formulas import check
from samples import assert_close

import savvyshrink as ss


def firms(levels, rows=3000):
    rng = np.random.default_rng(0)
    df = pd.DataFrame({"firm": rng.permutation(rows) % levels, "x": rng.normal(size=rows)})
    df = df.assign(year=rng.integers(12, size=rows), sector=rng.integers(15, size=rows))
    return df.assign(y=df.x + rng.normal(size=levels)[df.firm] + rng.normal(size=rows))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", [*range(40), 326])
def test_random_formulas(seed):
    assert check(seed)


@pytest.mark.parametrize("levels", [40, 150, 151])
def test_a_factor_does_not_inflate_two_way_clustered_errors(levels):
    df, ways = firms(levels), ["year", "sector"]
    options = {"cov_type": "cluster", "cov_kwds": {"groups": ways}}
    res = ss.ShrinkageOLS.from_formula("y ~ x + C(firm)", df).fit("OLS", **options)
    expected = smf.ols("y ~ x + C(firm)", df).fit("pinv", "cluster", {"groups": df[ways].values})
    assert_close(res.bse.x, np.sqrt(expected.cov_params().x.x))


@pytest.mark.filterwarnings("ignore::savvyshrink.RankWarning")
@pytest.mark.parametrize("method", ["auto", "OLS"])
def test_a_large_interaction_with_an_empty_cell(method):
    df = firms(210).assign(late=lambda df: (df.year > 5) & (df.firm != 7))
    res = ss.ShrinkageOLS.from_formula("y ~ C(firm) * C(late)", df).fit(method)
    assert "C(late)" in res.summary().as_text()
    assert_close(res.unshrunk.fittedvalues, df.groupby(["firm", "late"]).y.transform("mean"))


@pytest.mark.filterwarnings("ignore::savvyshrink.RankWarning")
def test_many_declared_levels_without_rows_and_hac_errors():
    df, options = firms(120), {"cov_type": "HAC", "cov_kwds": {"maxlags": 3}}
    model = ss.ShrinkageOLS.from_formula("y ~ x + C(firm, levels=range(200))", df)
    expected = smf.ols("y ~ x + C(firm)", df).fit(**options)
    assert_close(model.fit("OLS", **options).bse.x, expected.bse.x)
    assert "HAC" in model.fit(**options).summary().as_text()
