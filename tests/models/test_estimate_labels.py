"""`shrink` gives back the index that it was given."""

import pickle

import numpy as np
import pandas as pd
import pytest
from samples import assert_close

import savvyshrink as ss

VALUES, VARIANCES = np.array([2.8, 0.8, -0.3, 4.7]), np.array([2.2, 1.0, 2.6, 1.2])
INDEXES = [
    pd.RangeIndex(4),
    pd.Index([30, 10, 2, 1], name="site"),
    pd.Index([0.5, 1.0, 1.5, 2.0]),
    pd.Index(list("abcd"), name="site"),
    pd.CategoricalIndex(list("dcba"), ordered=True),
    pd.date_range("2020", periods=4, freq="MS"),
    pd.period_range("2020", periods=4, freq="Q"),
    pd.interval_range(0, 4),
    pd.MultiIndex.from_product([["a", "b"], [1, 2]], names=["arm", "dose"]),
]
each_index = pytest.mark.parametrize("index", INDEXES, ids=lambda index: type(index).__name__)


@each_index
def test_every_output_has_the_estimates_index(index):
    res = ss.shrink(pd.Series(VALUES, index), cov=pd.Series(VARIANCES, index)[::-1])
    assert_close(res.params, (1 - 2 / (VALUES**2 / VARIANCES).sum()) * VALUES)
    bare = pickle.loads(pickle.dumps(res))
    bare.remove_data()
    for each in res, res.unshrunk, res.posterior, pickle.loads(pickle.dumps(res)), bare:
        outputs = [each.params, each.bse, each.tvalues, each.pvalues, each.conf_int()]
        for output in (*outputs, each.cov_params(), each.cov_params().T, each.summary_frame()):
            pd.testing.assert_index_equal(output.index, index)
    label = list(index)[2]
    assert list(res.summary_frame(terms=str(label)).index) == [label]
    assert str(label) in res.summary().as_text()


@each_index
def test_the_plot_names_each_estimate(index):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    figure = ss.shrink(pd.Series(VALUES, index), cov=VARIANCES).plot()
    assert {tick.get_text() for tick in figure.axes[0].get_yticklabels()} == set(map(str, index))
    pyplot.close(figure)


def test_renaming_an_index_in_place_changes_no_results():
    estimates = pd.Series(VALUES, pd.Index([30, 10, 2, 1], name="site"))
    res = ss.shrink(estimates, cov=VARIANCES, keep="10")
    estimates.index.name = res.params.index.name = "other"
    assert res.params.index.name == "site"
    assert res.params[10] == pytest.approx(0.8)


@each_index
def test_labelled_outputs_serve_as_inputs(index):
    estimates = pd.Series(VALUES, index)
    res = ss.shrink(estimates, cov=VARIANCES, target=estimates[::-1] / 2)
    assert_close(res.params, ss.shrink(VALUES, cov=VARIANCES, target=VALUES / 2).params)
    assert res.risk(res.cov_params()) == res.risk(res.cov_params().to_numpy())
