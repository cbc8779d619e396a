"""Expected events without a level's own effect, against predictions at every level."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from samples import assert_close, survey

import savvyshrink as ss

DF = survey().assign(h=lambda df: np.where(df.year > 6, "u", "v"))
COLUMN = "expected_at_average"


def expected(res, names, data=DF, weights=1.0):
    """The mean at each row's linear predictor, averaged over these factors' levels."""
    cells = data[names].drop_duplicates().to_dict("records")
    eta = np.mean([res.predict(data.assign(**cell), which="linear") for cell in cells], axis=0)
    return data.assign(mu=res.family.link.inverse(eta) * weights).groupby(names).mu.sum()


@pytest.mark.parametrize("method", ["auto", "ML"])
@pytest.mark.parametrize(
    ("formula", "options", "weights"),
    [
        ("event ~ x1 + g + h", {"family": "binomial", "offset": "shift"}, 1.0),
        ("event ~ C(g, Helmert) * (x1 + h)", {"family": "binomial"}, 1.0),
        ("hits + misses ~ x1 + g:h", {"family": "binomial"}, DF.trials),
        ("event ~ x1", {"family": "binomial", "absorb": ["g", "h"]}, 1.0),
        ("count ~ 0 + h + g * x1", {"family": "poisson", "exposure": "years"}, 1.0),
        ("count ~ g + x1", {"family": "poisson", "freq_weights": "repeats"}, DF.repeats),
    ],
)
def test_each_levels_rows_at_an_average_level(formula, options, weights, method):
    res = ss.ShrinkageGLM.from_formula(formula, DF, **options).fit(method)
    for each in res, res.unshrunk:
        table = each.effects("g", base="b", eform=True)
        assert_close(table[COLUMN], expected(each, ["g"], weights=weights))


def test_cells_and_slopes():
    res = ss.ShrinkageGLM.from_formula("event ~ g * (h + x1)", DF, family="binomial").fit()
    assert_close(res.effects("g:h")[COLUMN], expected(res, ["g", "h"]))
    assert_close(res.effects("g:x1")[COLUMN], expected(res, ["g"]))


@pytest.mark.filterwarnings("ignore::savvyshrink.SeparationWarning")
def test_under_a_log_link_the_ratio_is_mls_relativity():
    data = survey(1200).assign(firm=np.arange(1200) % 200)
    data["count"] *= data.firm > 0
    res = ss.ShrinkageGLM.from_formula("count ~ x1 + C(firm)", data, family="poisson").fit("ML")
    table = res.effects("firm", eform=True)
    assert_close(table.observed / table[COLUMN], table.effect, 1e-6)


def test_the_column_needs_no_rows():
    dd = pytest.importorskip("dask.dataframe")
    whole, parted = (
        ss.ShrinkageGLM.from_formula("event ~ x1 + g", data, family="binomial").fit("ML")
        for data in (DF, dd.from_pandas(DF, 2))
    )
    table = whole.effects("g")
    whole.remove_data()
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(whole)).effects("g"), table)
    assert_close(parted.effects("g")[COLUMN], table[COLUMN], 1e-7)


def test_an_earlier_file_has_the_other_columns():
    table = ss.load(Path(__file__).parents[1] / "data" / "format_2" / "poisson.zip").effects("g")
    assert list(table)[-3:] == ["exposure", "observed", "expected"]
    assert np.isfinite(table).all(axis=None)
