"""A label means the same whatever its type, and an order the same whatever its reference."""

import io
from concurrent.futures import ThreadPoolExecutor

import dask.dataframe as dd
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import patsy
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


BANDS = ["tiny", "small", "middling", "large", "huge", "vast"]
MOVED = ["large", "tiny", "vast", "small", "huge", "middling"]


def banded(without=None):
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 6, 150)
    df = pd.DataFrame({"band": pd.Categorical.from_codes(codes, BANDS, ordered=True)})
    df = df.assign(x=rng.normal(size=150), y=0.3 * codes + rng.normal(size=150))
    return df[df.band != without]


@pytest.mark.parametrize("contrast", ["Treatment", "Treatment(2)", "Sum", "Helmert"])
@pytest.mark.parametrize("terms", ["{} + x", "0 + {}", "{} * x"])
def test_levels_choose_the_columns_and_leave_the_order(contrast, terms):
    df, formula = banded(), "y ~ " + terms.format(f"C(band, {contrast}, levels=MOVED)")
    model = ss.ShrinkageOLS.from_formula(formula, df)
    expected = patsy.dmatrices(formula, df.astype({"band": object}))[1]
    assert model.exog_names == expected.design_info.column_names
    assert_close(model.exog, expected, floor=1e-12)

    res, plain = model.fit(), ss.ShrinkageOLS.from_formula("y ~ " + terms.format("band"), df).fit()
    assert_close(res.fittedvalues, plain.fittedvalues, 1e-6)
    pd.testing.assert_frame_equal(res.effects("band"), plain.effects("band"), rtol=1e-4)


def test_the_order_holds_in_plots_files_and_partitions():
    plt.switch_backend("agg")
    df, file = banded(), io.BytesIO()
    res = ss.ShrinkageOLS.from_formula("y ~ C(band, levels=MOVED)", dd.from_pandas(df, 3)).fit()
    res.save(file, remove_data=True)
    loaded = ss.load(io.BytesIO(file.getvalue()))
    assert loaded.params.index.equals(res.params.index)
    assert_close(loaded.predict(df), ss.ShrinkageOLS.from_formula("y ~ band", df).fit().predict())
    figure = loaded.plot_effects("band")
    assert [label.get_text() for label in figure.axes[0].get_xticklabels()] == BANDS
    plt.close(figure)


def test_a_category_that_levels_leaves_out_still_parts_its_neighbours():
    df, listed = banded(without="small"), [each for each in MOVED if each != "small"]
    res = ss.ShrinkageOLS.from_formula(f"y ~ C(band, levels={listed})", df).fit()
    plain, new = ss.ShrinkageOLS.from_formula("y ~ band", df).fit(), {"band": BANDS}
    assert_close(res.predict(new), plain.predict(new), 1e-6)


def test_a_level_that_is_no_category_keeps_its_place():
    res = ss.ShrinkageOLS.from_formula("y ~ C(band, levels=[*MOVED, 'endless'])", banded()).fit()
    assert res.effects("band").index.tolist() == [*BANDS, "endless"]


def test_threads_may_match_labels_to_the_same_levels_at_once():
    labels = pd.Index([7, 5])
    with ThreadPoolExecutor(4) as pool:
        for _ in range(30):
            levels = pd.Index(np.arange(50_000)[::-1])
            for found in pool.map(positions, [levels] * 4, [labels] * 4):
                assert found.tolist() == [49_992, 49_994]
