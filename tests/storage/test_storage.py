"""Saved results open whole, anywhere."""

import copy
import dataclasses
import io
import json
import pickle
import pickletools
import subprocess
import sys
import zipfile

import joblib
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from cases import CASES, DF, assert_same_figures, figures, make, ols
from samples import assert_close

import savvyshrink as ss
from savvyshrink.data import Dataset
from savvyshrink.storage import codecs, schema

OBJECTS_THAT_ARE_NOT_RESULTS = ("model", "comparison", "regressor", "classifier")
RESULTS = [name for name in CASES if not name.endswith(OBJECTS_THAT_ARE_NOT_RESULTS)]


def saved(res, **options):
    file = io.BytesIO()
    res.save(file, **options)
    return file.getvalue()


def loaded(content):
    return ss.load(io.BytesIO(content))


def everything(res):
    """What results show without their rows, as text."""
    shown = [res.summary(), res.unshrunk.summary(), res.wald_test_terms().table, res.tuning]
    if res.record.posterior:
        shown.append(res.posterior.summary())
    factors = [term for term in res.model.dataset.terms if term.levels is not None]
    return list(map(str, shown + [res.effects(term.name) for term in factors]))


@pytest.mark.parametrize("name", CASES)
def test_a_pickle_keeps_every_figure(name):
    original, new = make(name), CASES[name][1]
    back = pickle.loads(pickle.dumps(original))
    assert type(back) is type(original)
    expected = figures(original, new)
    assert_same_figures(figures(back, new), expected, 1e-12)


@pytest.mark.parametrize("name", RESULTS)
def test_a_file_without_rows_shows_all_that_the_results_did(name):
    res, new = make(name), CASES[name][1]
    content = saved(res, remove_data=True)
    back = loaded(content)
    assert everything(back) == everything(res)
    assert saved(back) == content
    if new is not None:
        assert_close(np.nan_to_num(back.predict(new)), np.nan_to_num(res.predict(new)), 1e-12)
        with pytest.raises(ValueError, match="needs the rows"):
            back.predict()


@pytest.mark.filterwarnings("ignore::savvyshrink.ShrinkageWarning")
@pytest.mark.parametrize(
    "name", ["splines", "weights_hc3", "poisson", "binomial_counts", "multi_index", "frames"]
)
def test_a_loaded_model_can_be_fitted_again(name):
    res = make(name)
    back = loaded(saved(res))
    pd.testing.assert_series_equal(back.resid, res.resid, check_categorical=False)
    options = {"cov_type": "cluster", "cov_kwds": {"groups": np.arange(len(DF)) % 9}}
    assert str(back.model.fit(**options).summary()) == str(res.model.fit(**options).summary())


def test_pickle_and_joblib_carry_the_files_bytes(tmp_path):
    res = make("poisson")
    res.save(tmp_path / "fit.zip")
    content = (tmp_path / "fit.zip").read_bytes()
    joblib.dump(res, tmp_path / "fit.joblib")
    assert content in pickle.dumps(res)
    assert content in (tmp_path / "fit.joblib").read_bytes()
    assert saved(joblib.load(tmp_path / "fit.joblib")) == content
    for protocol in range(pickle.HIGHEST_PROTOCOL + 1):
        assert saved(loaded(pickle.dumps(res, protocol))) == content
    assert saved(ss.ShrinkageGLMResults.load(tmp_path / "fit.zip")) == content
    with pytest.raises(TypeError, match="holds a ShrinkageGLMResults"):
        ss.ShrinkageOLSResults.load(tmp_path / "fit.zip")


@pytest.mark.parametrize("name", RESULTS)
def test_the_stored_state_is_plain_data(name):
    """A file is strict JSON and arrays without objects. A pickle adds one call, and no class."""
    res = make(name)
    with zipfile.ZipFile(io.BytesIO(saved(res))) as archive:
        *arrays, contents = archive.namelist()
        text = archive.read(contents).decode("ascii")
        assert json.loads(text, parse_constant=pytest.fail)["format"] == schema.FORMAT
        for member in arrays:
            assert np.load(archive.open(member), allow_pickle=False).dtype.kind in "biufmMU"
    assert not any(package in text for package in ("savvyshrink", "patsy", "statsmodels", "core."))
    steps = list(pickletools.genops(pickle.dumps(res)))
    words = [argument for _, argument, _ in steps if isinstance(argument, str)]
    assert words == ["savvyshrink", "_restore", "format", "zip"]
    assert sum(step.name.endswith("GLOBAL") for step, _, _ in steps) == 1


@pytest.mark.parametrize("name", ["weights_hc3", "poisson", "keep", "frames", "many_levels_hc1"])
def test_a_file_without_rows_holds_no_value_of_a_row(name):
    res = make(name)
    y, x = res.model.endog, res.model.exog

    def numbers(content):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            return [np.load(archive.open(member)) for member in archive.namelist()[:-1]]

    assert any(np.array_equal(each, y) for each in numbers(saved(res)))
    private = np.concatenate([y, x.ravel(), DF.w, DF.years, DF.cost])
    private = private[private != private.round(6)]
    for each in numbers(saved(res, remove_data=True)):
        assert len(y) not in each.shape
        assert not np.isin(each, private).any()
    assert len(res.resid) == len(y)


def test_every_field_of_a_record_is_stored():
    """Whoever adds a field must give it a key, or say here why it needs none."""
    not_stored = {
        "CovType": {"keywords"},  # A finished fit has none.
    }
    records = {cls: names for cls, names in codecs.RECORDS.items() if dataclasses.is_dataclass(cls)}
    records[Dataset] = {"samples", "specification"} | next(
        names for names in codecs.RECORDS.values() if "design" in names
    )
    for cls, names in records.items():
        fields = {field.name for field in dataclasses.fields(cls)}
        assert fields - not_stored.get(cls.__name__, set()) == names, cls


def many_levels(levels, rows_each=6):
    rng = np.random.default_rng(0)
    n = levels * rows_each
    df = pd.DataFrame({"x": rng.normal(size=n), "year": rng.integers(30, size=n)})
    df["firm"] = rng.permutation(n) % levels
    eta = 0.3 * df.x + rng.normal(0, 0.3, levels)[df.firm]
    return df.assign(y=eta + rng.normal(size=n), count=1 + rng.poisson(3 * np.exp(eta)))


@pytest.mark.parametrize(("family", "cov_type"), [(None, "cluster"), ("poisson", "HC1")])
def test_a_fit_with_many_levels_takes_little_room(family, cov_type):
    def size(levels):
        df, terms = many_levels(levels), " ~ x + C(firm) + C(year)"
        if family:
            model = ss.ShrinkageGLM.from_formula("count" + terms, df, family=family)
        else:
            model = ols("y" + terms, df)
        keywords = {"groups": df.firm // 3} if cov_type == "cluster" else None
        return len(saved(model.fit(cov_type=cov_type, cov_kwds=keywords), remove_data=True))

    small, large = size(1500), size(4500)
    assert small < 2e6
    assert large < 3.1 * small


def test_a_large_fit_keeps_its_named_risks_but_no_jacobian():
    rng = np.random.default_rng(0)
    res = ss.ShrinkageOLS(rng.normal(size=300), rng.normal(size=(300, 201))).fit("DSh")
    content = saved(res, remove_data=True)
    back = loaded(content)
    assert (back.risk(), back.risk("prediction")) == (res.risk(), res.risk("prediction"))
    assert len(content) < 8 * 201**2
    with pytest.raises(ValueError, match="too large to keep"):
        back.risk(np.eye(201))


def test_any_flipped_bit_or_truncation_is_found():
    content = saved(make("shrink_vector"))
    for at, byte in enumerate(content):
        flips = (bytes([byte ^ 1 << bit]) for bit in (range(8) if at < 4 else [at % 8]))
        for damaged in [content[:at], *(content[:at] + b + content[at + 1 :] for b in flips)]:
            with pytest.raises(ValueError, match="damaged"):
                loaded(damaged)
    stored = bytearray(pickle.dumps(make("shrink_vector")))
    stored[len(stored) // 2] ^= 1
    with pytest.raises(ValueError, match="damaged"):
        pickle.loads(stored)


def test_other_files_are_refused():
    other = io.BytesIO()
    np.savez(other, x=np.ones(3))
    for content in b"x,y\n1,2\n", other.getvalue(), pickle.dumps(make("frames"))[:-40]:
        with pytest.raises(ValueError, match="not written by save"):
            loaded(content)
    with pytest.raises(TypeError, match="holds a list"):
        loaded(pickle.dumps([]))


@pytest.mark.parametrize("write", [saved, pickle.dumps])
def test_a_newer_format_is_refused(write, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(schema, "FORMAT", schema.FORMAT + 1)
        content = write(make("frames"))
    with pytest.raises(ValueError, match="newer savvyshrink"):
        loaded(content)


SCRIPT = """
import pickle, savvyshrink as ss
res = pickle.load(open("fit", "rb"))
print(res.summary(), res.predict({new}).sum(), sep="\\n")
def double(x):
    return 2 * x
try:
    ss.ShrinkageOLS.from_formula("x2 ~ double(x1)", {new}).fit().save("other")
except ValueError as error:
    print(error)
"""


def test_a_new_script_needs_nothing_else_and_cannot_store_its_own_functions(tmp_path):
    res, new = make("splines"), DF[["x1", "x2"]].head()
    (tmp_path / "fit").write_bytes(pickle.dumps(res))
    script = SCRIPT.format(new=new.to_dict("list"))
    run = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    *summary, total, refusal = run.stdout.splitlines()
    assert summary == res.summary().as_text().splitlines(), run.stderr
    assert float(total) == pytest.approx(res.predict(new).sum())
    assert "no other script could import double" in refusal


def test_loading_evaluates_no_formula(monkeypatch):
    content = saved(make("functions"))
    monkeypatch.setattr("savvyshrink.formula.expressions.Scope.run", None)
    monkeypatch.setattr("pickle.loads", None)
    assert "soften(x1, by=2)" in loaded(content).params.index


class Unreadable:
    """A label that is no plain data."""

    __slots__ = ("number",)

    def __init__(self, number):
        self.number = number

    def __lt__(self, other):
        return self.number < other.number


class OwnLink(sm.families.links.Log):
    pass


def test_what_cannot_be_stored_is_named():
    def double(x):
        return 2 * x

    labels = np.array([Unreadable(0), Unreadable(1)])[DF.index % 2]
    odd_index = ols("y ~ x1", DF.set_axis(labels)).fit()
    family = sm.families.Poisson(OwnLink(), check_link=False)
    refused = {
        "'double', which the formula uses": ols("y ~ double(x1)", eval_env=1).fit(),
        "levels of 'C.g.'": ols("y ~ C(g)", DF.assign(g=labels)).fit(),
        "index of the data": odd_index,
        "OwnLink": ss.ShrinkageGLM.from_formula("count ~ x1", DF, family=family).fit(),
    }
    for message, res in refused.items():
        with pytest.raises(ValueError, match=message):
            saved(res)
        assert_close(copy.deepcopy(res).params, res.params, 0)
    assert_close(loaded(saved(odd_index, remove_data=True)).params, odd_index.params, 0)


def test_rows_that_were_edited_are_not_stored():
    x = np.random.default_rng(0).normal(size=(60_000, 10))
    model = ss.ShrinkageOLS(x[:, 0] ** 2, x)
    x[5] = 0
    with pytest.raises(ValueError, match="edited"):
        pickle.dumps(model)


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    path = tmp_path / "fit"
    path.write_text("old")

    def disk_full(_):
        raise OSError("disk full")

    monkeypatch.setattr("os.fsync", disk_full)
    with pytest.raises(OSError, match="disk full"):
        make("frames").save(path)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("fit", "old")]


def test_saving_over_a_private_file_keeps_it_private(tmp_path):
    path = tmp_path / "fit"
    path.touch(mode=0o600)
    mode = path.stat().st_mode
    make("frames").save(path)
    assert path.stat().st_mode == mode


@pytest.mark.parametrize("remove_data", [False, True])
def test_saving_changes_no_effect_beside_two_large_absorbed_factors(remove_data):
    rng, n = np.random.default_rng(0), 20_000
    df = pd.DataFrame({name: rng.integers(k, size=n) for name, k in {"a": 2500, "b": 1800}.items()})
    df["g"] = rng.geometric(0.5, n).clip(max=9)
    df["y"] = 0.1 * np.cos(df.g) + rng.normal(size=n)
    res = ss.ShrinkageOLS.from_formula("y ~ C(g)", df, absorb=["a", "b"]).fit()
    opened = loaded(saved(res, remove_data=remove_data))
    for term in "gab":
        pd.testing.assert_frame_equal(opened.effects(term), res.effects(term), rtol=1e-9)
    table, signal = opened.effects("g"), opened.tuning["terms"].spread["C(g)"] ** 2
    assert_close(table.credibility, table.nobs * signal / (table.nobs * signal + res.scale), 1e-8)
