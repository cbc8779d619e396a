"""Smooths that are spelled as in mgcv, or are too wide, are refused with a way out."""

import re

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
