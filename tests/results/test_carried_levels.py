"""Levels of last year's fit that have no rows this year."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from samples import assert_close

import savvyshrink as ss

GONE = [0, 7]


def year(seed, gone=(), count=12, size=30):
    rng, area = np.random.default_rng(seed), np.arange(count * size) // size
    own = np.random.default_rng(99).normal(0, 0.5, (2, count))[:, area]
    df = pd.DataFrame({"area": area, "x": rng.integers(20, 41, len(area)) / 10})
    df["h"] = rng.choice(list("uvw"), len(area))
    eta = 0.1 * seed + own[0] + own[1] * (df.x - 3) + 0.3 * (df.h == "v")
    df = df.assign(y=rng.normal(eta, 0.5), count=rng.poisson(5 * np.exp(eta)))
    return df[~df.area.isin(gone)]


OLD, NEW = year(0), year(1, GONE)


def fit(formula, data, method="auto", target=None, **options):
    model = ss.ShrinkageGLM if "family" in options else ss.ShrinkageOLS
    return model.from_formula(formula, data, **options).fit(method, target=target)


def by_area(res, areas=range(12), **options):
    """Linear predictors, with a column for each area."""
    options |= {"which": "linear"} if hasattr(res, "family") else {}
    return np.column_stack([res.predict(OLD[:6].assign(area=a), **options) for a in areas])


def from_the_rest(eta):
    return eta[:, GONE] - np.delete(eta, GONE, axis=1).mean(axis=1, keepdims=True)


MODELS = [
    ("y ~ x + C(area)", {}),
    ("y ~ C(area, Sum) * (x + h)", {}),
    ("y ~ C(area) * bs(x, df=3)", {}),
    ("y ~ x", {"absorb": "area"}),
    ("count ~ x * C(area)", {"family": "poisson"}),
]


@pytest.mark.parametrize("method", ["auto", "GSR"])
@pytest.mark.parametrize(("formula", "options"), MODELS)
def test_a_level_with_no_rows_keeps_its_effect(formula, options, method):
    old = fit(formula, OLD, **options)
    res = fit(formula, NEW, method, old, **options)
    res.remove_data()
    for each in res, pickle.loads(pickle.dumps(res)):
        for unseen in "raise", "average", "nan", {"area": "nan"}:
            assert_close(
                from_the_rest(by_area(each, unseen=unseen)), from_the_rest(by_area(old)), 1e-7
            )
    assert_close(res.get_prediction(OLD).predicted_mean, res.predict(OLD))
    assert_close(by_area(res, [99], unseen="average")[:, 0], by_area(res).mean(axis=1))
    with pytest.raises(ValueError, match="has the level 99,"):
        res.predict(OLD.assign(area=OLD.area.replace(3, 99)))


@pytest.mark.parametrize(("formula", "options"), [MODELS[0], *MODELS[3:]])
def test_effects_list_it(formula, options):
    old = fit(formula, OLD, **options)
    res = pickle.loads(pickle.dumps(fit(formula, NEW, target=old, **options)))
    table = res.effects("area")
    assert table.index.equals(old.effects("area").index)
    eta = res.predict({"area": range(12), "x": NEW.x.mean()}).to_numpy()
    eta = np.log(eta) if "family" in options else eta
    assert_close(table.effect, eta - eta.mean(), 1e-7)
    assert_close(res.effects("area", base=7).effect, eta - eta[7], 1e-7, floor=1e-12)
    assert res.effects("area", base=7).std_err[7] < 1e-7
    assert table.unshrunk.isna().tolist() == [area in GONE for area in range(12)]
    assert (table.loc[GONE, "nobs":] == 0).all(axis=None)
    term = "area:x" if "*" in formula else "area"
    assert_close(res.effects(term).effect[GONE], old.effects(term).effect[GONE], 1e-7)


@pytest.mark.parametrize(
    ("formula", "term", "base"),
    [
        ("C(area) * h", "area:h", (7, "v")),
        ("h * C(area)", "area:h", ("v", 3)),
        (MODELS[2][0][4:], "area:x", (7, 3.0)),
    ],
)
def test_cells_and_curves_are_differences_between_predictions(formula, term, base):
    data = NEW[NEW.h != "w"]
    res = fit(f"y ~ {formula}", data, target=fit(f"y ~ {formula}", OLD))
    table = res.effects(term, base=base)
    points = table.index.to_frame(index=False)
    assert table.index.is_monotonic_increasing
    assert set(points.area) == set(range(12))
    origin = res.predict(pd.DataFrame([base], columns=points.columns)).item()
    assert_close(table.effect, res.predict(points) - origin, 1e-7, floor=1e-12)
    assert_close(np.diff(res.effects(term).effect), np.diff(table.effect), 1e-7, floor=1e-12)


def test_it_agrees_with_a_column_of_zeros():
    old = fit("y ~ x + C(area)", OLD)
    res = fit("y ~ x + C(area)", NEW, target=old)
    listed = fit("y ~ x + C(area, levels=range(12))", NEW, target=old)
    assert_close(res.predict(OLD), listed.predict(OLD), 0, floor=0.005)
    new, carried = res.get_prediction(NEW[:2].assign(area=[99, 7], x=3), unseen="average").se_mean
    assert_close(new**2 - carried**2, old.effects("area").effect.drop(GONE).var())
    # Its own change, less the share of both such changes that is in the average.
    spread = res.tuning["terms"].spread["C(area)"]
    assert_close(res.effects("area").std_err[GONE], spread * np.sqrt(1 - 2 / 12 + 2 / 144))


@pytest.mark.parametrize("formula", ["y ~ x + C(area)", "y ~ x * C(area)"])
def test_a_brand_new_levels_interval_covers(formula):
    old, new = (year(seed, range(400, 1000), 1000, 10) for seed in (0, 1))
    res, rows = fit(formula, new, target=fit(formula, old)), year(1, range(400), 1000, 10)
    limits = res.get_prediction(rows, unseen="average").conf_int(obs=True)
    assert 0.93 < rows.y.between(*np.asarray(limits).T).mean() < 0.97


def test_an_unseen_level_of_another_factor_beside_it():
    res = fit("y ~ C(area) * h", NEW[NEW.h != "w"], target=fit("y ~ C(area) * h", OLD))
    found = res.predict({"area": [7, 3, 99], "h": "new"}, unseen="average")
    cells = np.array([res.predict({"area": range(12), "h": h}) for h in "uvw"]).mean(axis=0)
    assert_close(found, [cells[7], cells[3], cells.mean()])


def test_it_is_passed_on_and_comes_back():
    formula = "y ~ x + C(area)"
    old = fit(formula, OLD)
    second = fit(formula, NEW.astype({"area": str}), target=old)
    third = fit(formula, year(2, [0, 3]), target=pickle.loads(pickle.dumps(second)))
    assert_close(third.effects("area").effect[0], old.effects("area").effect[0])
    assert_close(third.effects("area").effect[3], second.effects("area").effect["3"])
    aims = third.record.recipe.target[list(third.params.index).index("C(area)[T.7]")]
    assert_close(aims, second.effects("area", base="1").effect["7"])


@pytest.mark.parametrize("ordered", [False, True])
def test_a_category_that_is_declared_does_not_fall_to_the_average(ordered):
    def banded(df):
        return df.assign(area=pd.Categorical(df.area, range(12)[::-1], ordered))

    old = fit("y ~ x + area", banded(OLD))
    res = ss.ShrinkageOLS.from_formula("y ~ x + area", banded(NEW)).compare("auto", target=old)[
        "auto"
    ]
    assert_close(from_the_rest(by_area(res)), from_the_rest(by_area(old)))
    assert res.effects("area").index.equals(old.effects("area").index)


def test_absorbed_pairs_of_levels():
    old = fit("y ~ x", OLD, absorb="area:h")
    table = fit("y ~ x", NEW, target=old, absorb="area:h").effects("area:h")
    assert table.index.equals(old.effects("area:h").index)
    assert_close(table.effect[:3], old.effects("area:h").effect[:3])


def test_on_dask():
    dd = pytest.importorskip("dask.dataframe")
    res = fit("y ~ x * C(area)", dd.from_pandas(NEW, 2), target=fit("y ~ x * C(area)", OLD))
    lazy = res.get_prediction(dd.from_pandas(OLD, 2)).summary_frame()
    assert_close(lazy.compute(), res.get_prediction(OLD).summary_frame())


def test_nothing_is_square_in_the_levels():
    old, new = year(0, count=20_000, size=3), year(1, range(10_000), 20_000, 3)
    earlier = fit("y ~ x + C(area)", old)
    tracemalloc.start()
    res = fit("y ~ x + C(area)", new, target=earlier)
    tables = (
        res.effects("area"),
        res.effects("area", base=0),
        res.get_prediction(old).summary_frame(),
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200e6
    assert [len(table) for table in tables] == [20_000, 20_000, 60_000]
