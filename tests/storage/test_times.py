"""Whatever calendar or zone the rows' times have, a file that saves also loads."""

import datetime as dt
import os
import pickle
import time
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from dateutil import tz
from pandas.tseries import offsets
from samples import assert_close

import savvyshrink as ss
from savvyshrink.storage.archive import pack, unpack
from savvyshrink.storage.references import UnstorableError
from savvyshrink.storage.values import read_value, write_value

N = 12
X, Y = np.arange(N, dtype=float), np.arange(N) ** 2 % 7
OPENING_HOURS = offsets.BusinessHour(start="08:00", end="18:00")
# The indexes of the files in tests/data/times. Clocks went forward on 29 March.
INDEXES = {
    "opening_hours": lambda: pd.date_range("2020-03-25 08:00", periods=N, freq=OPENING_HOURS),
    "easter": lambda: pd.date_range("2020", periods=N, freq=offsets.Easter()),
    "local_zone": lambda: pd.date_range("2020-03-25", periods=N, tz="UTC").tz_convert(tz.gettz()),
    "converted": lambda: pd.date_range("2020-03-25", periods=N, tz="UTC").tz_convert("Europe/Oslo"),
}
FILES = sorted((Path(__file__).parents[1] / "data" / "times").iterdir())
OFFSETS = [
    *(getattr(offsets, name)(2) for name in offsets.__all__ if name not in ("BaseOffset", "Tick")),
    OPENING_HOURS,
    # Its first eight hours are also those of the usual day.
    offsets.BusinessHour(end="18:00"),
    offsets.BDay(offset=dt.timedelta(hours=2)),
    offsets.MonthEnd(normalize=True),
    offsets.DateOffset(months=2),
]
ZONES = [
    *("UTC", "Europe/Oslo", "+05:30", ZoneInfo("Europe/Oslo"), dt.timezone(dt.timedelta(hours=-3))),
    *(tz.tzutc(), tz.tzoffset("CET", 3600), tz.tzstr("UTC+3"), tz.tzlocal()),
]


def round_trip(value):
    return read_value(unpack(pack(write_value(value))))


def fit(index):
    return ss.ShrinkageOLS.from_formula("y ~ x", pd.DataFrame({"x": X, "y": Y}, index)).fit("OLS")


def assert_is_the_fit(res, index):
    assert list(res.resid.index) == list(index)
    assert_close(res.resid, Y - np.polyval(np.polyfit(X, Y, 1), X))


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_the_files_of_earlier_releases_load_and_save_again(path):
    index = pd.date_range("2020-03-25", periods=N, tz="UTC")
    index = index if path.stem == "local_zone" else INDEXES[path.stem]()
    res = ss.load(path)
    assert_is_the_fit(res, index)
    assert_is_the_fit(pickle.loads(pickle.dumps(res)), index)


@pytest.mark.parametrize("name", ["opening_hours", "easter", "converted"])
def test_a_fit_loads(name):
    index = INDEXES[name]()
    assert_is_the_fit(pickle.loads(pickle.dumps(fit(index))), index)


@pytest.mark.filterwarnings("ignore::pandas.errors.PerformanceWarning")
@pytest.mark.parametrize("offset", OFFSETS, ids=repr)
def test_every_offset_keeps_its_times_and_is_not_taken_for_another(offset):
    index = pd.date_range("2020-03-25 09:00", periods=8, freq=offset)
    for each in index, index.tz_localize("UTC").tz_convert("Europe/Oslo"):
        back = round_trip(each)
        assert list(map(str, back)) == list(map(str, each))
        assert back.freq in (None, each.freq)


@pytest.mark.parametrize("zone", ZONES, ids=repr)
def test_every_zone_keeps_its_clock(zone):
    index = pd.date_range("2020-03-25", periods=N, tz="UTC").tz_convert(zone)
    assert list(map(str, round_trip(index))) == list(map(str, index))
    assert str(round_trip(index[-1])) == str(index[-1])


@pytest.mark.skipif(os.name != "posix", reason="needs tzset")
def test_a_local_zone_with_summer_time_is_stored_by_name(monkeypatch):
    try:
        with monkeypatch.context() as patch:
            patch.setenv("TZ", "Europe/Oslo")
            time.tzset()
            stored = write_value(pd.Timestamp("2020-07-01 12:00", tz=tz.tzlocal()))
    finally:
        time.tzset()
    assert str(read_value(stored)) == "2020-07-01 12:00:00+02:00"


@pytest.mark.parametrize("zone", ["Mars/Olympus", "/no/such/localtime"])
def test_a_zone_that_is_unknown_here_leaves_the_instants_in_utc(zone):
    stored = {"type": "timestamp", "text": "2020-07-01T10:00:00", "zone": zone}
    assert str(read_value(stored)) == "2020-07-01 10:00:00+00:00"


def test_a_zone_that_a_formula_uses_loads():
    assert round_trip(tz.tzstr("UTC+3")).utcoffset(None) == dt.timedelta(hours=3)


def test_an_offset_that_a_formula_uses_is_refused_by_name():
    with pytest.raises(UnstorableError, match="Easter"):
        write_value(offsets.Easter())


@pytest.mark.parametrize("zone", ZONES, ids=repr)
def test_bands_of_dates_with_a_zone_predict_once_loaded(zone):
    data = pd.DataFrame({"band": pd.cut(INDEXES["converted"]().tz_convert(zone), 3), "y": Y})
    res = pickle.loads(pickle.dumps(ss.ShrinkageOLS.from_formula("y ~ band", data).fit("OLS")))
    assert_close(res.predict(data), data.groupby("band", observed=True).y.transform("mean"))


def test_bands_match_whatever_their_unit():
    days = pd.date_range("2020", periods=N + 1)
    fitted, new = (pd.cut(days[1:].as_unit(u), days[::4].as_unit(u)) for u in ("ns", "s"))
    res = ss.ShrinkageOLS.from_formula("y ~ band", {"band": fitted, "y": Y}).fit("OLS")
    assert_close(res.predict({"band": new}), Y.reshape(3, 4).mean(axis=1).repeat(4))
