"""A label means the same whatever its type, and an order the same whatever its reference."""

import numpy as np
import pandas as pd
import pytest
from samples import assert_close

import savvyshrink as ss
from savvyshrink.data.levels import positions

SPELLINGS = {
    "integers": lambda ids: ids,
    "floats": lambda ids: ids * 1.0,
    "text": lambda ids: ids.astype(str),
    "text of floats": lambda ids: (ids * 1.0).astype(str),
    "float categories": lambda ids: (ids * 1.0).astype("category"),
}
# Text is compared with text as it is written.
PAIRS = [(a, b) for a in SPELLINGS for b in SPELLINGS if not ("text" in a and "text" in b)]


@pytest.mark.parametrize(("fitted", "given"), PAIRS)
@pytest.mark.parametrize("absorb", [None, "id", "id:half"])
def test_an_id_is_matched_however_it_is_spelled(fitted, given, absorb):
    rng = np.random.default_rng(0)
    df = pd.DataFrame({"id": np.arange(60) % 5, "half": np.arange(60) // 30})
    df = df.assign(x=rng.normal(size=60), y=df.id**2 + rng.normal(size=60))
    data = df.assign(id=SPELLINGS[fitted](df.id))
    formula = "y ~ x" if absorb else "y ~ x + C(id)"
    res = ss.ShrinkageOLS.from_formula(formula, data, absorb=absorb).fit()
    new = df[:6].assign(id=SPELLINGS[given](pd.Series([0, 1, 2, 3, 4, 99])))
    assert_close(res.predict(new, unseen="average")[:5], res.fittedvalues[:5])
    assert res.predict(new, unseen="nan").isna().tolist() == [False] * 5 + [True]


@pytest.mark.parametrize(
    ("levels", "labels", "expected"),
    [
        (["02134", "10001"], [10001, 2134], [1, 0]),
        (["01", "1"], [1], [1]),
        (["01", "001"], [1], [-1]),
        (["01", "2"], ["1", "2.0"], [-1, -1]),
        ([2**60, 2**60 + 1], [f"0{2**60 + 1}"], [1]),
        ([0.5, 1.0], ["0.50", "1", "one", "nan"], [0, 1, -1, -1]),
        ([1, "other"], ["other", "1"], [1, 0]),
        ([False, True], ["True", "no"], [1, -1]),
        (["2020-01-01", "2020-01-02"], pd.to_datetime(["2020-01-02"]), [1]),
        (pd.to_datetime(["2020-01-01", "2020-01-02"]), ["2020-01-02", "never"], [1, -1]),
    ],
)
def test_text_matches_only_the_one_label_that_it_stands_for(levels, labels, expected):
    assert positions(pd.Index(levels), pd.Index(labels)).tolist() == expected
