"""Smooths that are spelled as in mgcv, or are too wide, are refused with a way out."""

import re
import tracemalloc

import dask.dataframe as dd
import numpy as np
import pandas as pd
import patsy
import pytest
from samples import assert_close

import savvyshrink as ss

SPELLINGS = [
    "bs(x, df=15)",
    "te(cr(x, df=5), cr(z, df=5), constraints='center')",
    "bs(x, df=5) * bs(z, df=5)",
    "g * bs(x, df=15)",
]


def surface(n=400):
    rng = np.random.default_rng(0)
    df = pd.DataFrame(rng.random((n, 3)), columns=[*"xzu"]).assign(g=rng.integers(0, 9, n))
    df["mean"] = np.sin(5 * df.x) * np.cos(3 * df.z)
    return df.assign(g=df.g.map(dict(enumerate("abcdefghi"))), y=rng.normal(df["mean"], 0.2))


@pytest.mark.parametrize(
    "term",
    [
        *("te(x, z)", "te(x)", "te(np.log(x), z, u)", "te(x, g)", "te(x, z, k=c(5, 5))"),
        *("ti(x, z)", "t2(x, z)", "s(x, z)", "s(x, by=g)", "te(s(x), s(z))", "bs(x, z, df=9)"),
        *("bs(x, df=9, by=g)", "cr(x, k=9)", "cc(x, bs='cc')", "te(cr(x, 4), cr(z, 4), by=g)"),
    ],
)
def test_mgcvs_spelling_is_answered_with_ours(term):
    s = 3  # noqa: F841 (a caller's number is not the function)
    with pytest.raises(ValueError, match=".*".join(map(re.escape, SPELLINGS))):
        ss.ShrinkageOLS.from_formula(f"y ~ {term}", surface())


@pytest.mark.parametrize("terms", SPELLINGS[1:3])
def test_our_spelling_finds_a_surface(terms):
    df = surface()
    res = ss.ShrinkageOLS.from_formula(f"y ~ {terms}", df).fit()
    assert np.std(res.fittedvalues - df["mean"]) < 0.06


def test_bases_of_the_callers_still_multiply():
    df = surface()
    first, second = np.asarray(patsy.cr(df.x, df=3)), np.asarray(patsy.cr(df.z, df=4))
    model = ss.ShrinkageOLS.from_formula("y ~ 0 + te(first, second)", df)
    assert_close(model.exog, patsy.te(first, second))


@pytest.mark.parametrize(
    ("terms", "n"),
    [
        *(("bs(x, df=100000)", 400), ("cr(x, 10**10)", 400), ("cc(x=x, df=15000)", 400)),
        *(("bs(x, knots=[], degree=10**5)", 400), ("cr(x, knots=np.linspace(0, 1, 10**5))", 400)),
        ("bs(x, df=100 * len(x))", 400),
        ("bs(x, knots=np.unique(x))", 12_000),
        ("te(cr(x, df=150), cr(u, df=150))", 4000),
        ("te(cr(x,df=4000), cr(u,df=4000), constraints='center')", 400),
        ("center(te(bs(x, 30), cr(z, 30), cc(center(u), 30)))", 400),
        ("te(wide, wide)", 4000),
        ("bs(x,df=4000):bs(u,df=4000)", 400),
        ("g:te(cr(x, df=60), cr(u, df=60))", 4000),
        ("bs(x, df=6000) + bs(u, df=6000)", 12_000),
    ],
)
def test_a_wide_smooth_is_refused_before_its_memory_is_taken(terms, n):
    df, wide = surface(n), np.ones((n, 150), np.float32)  # noqa: F841
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=r"(limit|at most).*df"):
            ss.ShrinkageOLS.from_formula(f"y ~ {terms}", df)
        assert tracemalloc.get_traced_memory()[1] < 30e6
    finally:
        tracemalloc.stop()


def test_partitions_refuse_it_too():
    with pytest.raises(ValueError, match="limit is 10,000"):
        ss.ShrinkageOLS.from_formula("y ~ bs(x, df=100000)", dd.from_pandas(surface(), 3))
