"""A choice of `unseen` for each factor."""

import numpy as np
import pandas as pd
import pytest
from samples import assert_close, survey

import savvyshrink as ss

DF = survey()
NEW = DF.iloc[:4].assign(firm=[3, 99, 98, 5])
MISSPELT = NEW.assign(g=["a", "b", "B", "c"])
TERMS = " ~ x1 + g + C(firm, Treatment(2))"


@pytest.fixture(scope="module", params=["linear", "glm"])
def res(request):
    if request.param == "linear":
        return ss.ShrinkageOLS.from_formula("y" + TERMS, DF).fit()
    return ss.ShrinkageGLM.from_formula("count" + TERMS, DF, family="poisson").fit()


@pytest.mark.parametrize("name", ["firm", "C(firm, Treatment(2))", "C(firm,Treatment(2))"])
def test_only_the_factors_named_are_covered(res, name):
    unseen = {name: "average"}
    expected = res.get_prediction(NEW, unseen="average").summary_frame()
    assert_close(res.predict(NEW, unseen=unseen), expected["mean"])
    assert_close(res.get_prediction(NEW, unseen=unseen).summary_frame(), expected)
    for call in res.predict, res.get_prediction:
        with pytest.raises(ValueError, match=r"'g' has the level 'B'.*unseen=\{'g': 'average'\}"):
            call(MISSPELT, unseen=unseen)


def test_each_factor_has_its_own_choice(res):
    found = res.predict(MISSPELT, unseen={"firm": "average", "g": "nan"})
    assert found.isna().tolist() == [False, False, True, False]
    assert_close(found.dropna(), res.predict(MISSPELT.drop(2), unseen="average"))
    assert res.predict(NEW, unseen={"firm": "nan"}).isna().tolist() == [False, True, True, False]
    with pytest.raises(ValueError, match="99"):
        res.predict(NEW, unseen={})


def test_on_dask(res):
    dd = pytest.importorskip("dask.dataframe")
    unseen = {"firm": "average"}
    lazy = res.get_prediction(dd.from_pandas(NEW, 2), unseen=unseen).summary_frame()
    assert_close(lazy.compute(), res.get_prediction(NEW, unseen="average").summary_frame())
    with pytest.raises(ValueError, match="'B'"):
        res.predict(dd.from_pandas(MISSPELT, 2), unseen=unseen).compute()
    with pytest.raises(ValueError, match="Did you mean 'firm'"):
        res.predict(dd.from_pandas(NEW, 2), unseen={"frim": "average"})


@pytest.mark.parametrize(
    ("unseen", "message"),
    [
        ({"frim": "average"}, "Unknown factor in unseen=: 'frim'. Did you mean 'firm'"),
        ({"x1": "average"}, "Unknown factor in unseen=: 'x1'. Choose from 'g', 'firm'"),
        ({"firm": "averge"}, "Did you mean 'average'"),
        (["firm"], "Choose from 'raise'"),
    ],
)
def test_mistakes_are_named(res, unseen, message):
    with pytest.raises(ValueError, match=message):
        res.predict(NEW, unseen=unseen)


def test_arrays_have_no_factors():
    with pytest.raises(ValueError, match="no factors"):
        ss.ShrinkageOLS(DF.y, DF[["x1"]]).fit().predict(DF, unseen={"x1": "average"})


def test_absorbed_singletons_and_empty_categories():
    data = DF.assign(firm=DF.firm.where(DF.index > 0, 99), g=pd.Categorical(DF.g, list("abcz")))
    res = ss.ShrinkageOLS.from_formula("y ~ x1 + g", data, absorb="firm").fit()
    new = data[:2].assign(g=["a", "z"])
    assert_close(res.predict(new, unseen={"firm": "average"}), res.predict(new, unseen="average"))
    assert res.predict(new, unseen={"g": "average"}).isna().tolist() == [True, False]


def test_a_categorical_that_is_computed_with():
    data = DF.assign(size=pd.Categorical(DF.g, ordered=True))
    res = ss.ShrinkageOLS.from_formula("y ~ I(size > 'a') + C(firm)", data).fit()
    new = {"size": ["b", "huge"], "firm": 3}
    assert np.isnan(res.predict(new, unseen={"size": "nan"})).tolist() == [False, True]
    with pytest.raises(ValueError, match="huge"):
        res.predict(new, unseen={"firm": "nan"})


def test_every_row_may_be_missing_beside_an_average():
    df = survey()
    res = ss.ShrinkageOLS.from_formula("y ~ x1 + g + C(firm)", df).fit()
    assert res.predict(df.assign(g="new"), unseen={"g": "nan", "firm": "average"}).isna().all()
