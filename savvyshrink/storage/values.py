"""Users' values as plain data: labels, indexes, and whatever a formula takes from its caller.

None, booleans, numbers, text, lists and arrays of numbers stand for themselves. Anything else is
``{"type": name, ...}``, with the fields that `KINDS` gives it, which are values in their turn.
"""

import copyreg
import datetime as dt
import enum
import functools
import os
import re
import uuid
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from pickle import PicklingError
from types import BuiltinMethodType, MethodType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from dateutil import tz
from pandas.api.extensions import ExtensionArray, ExtensionDtype
from pandas.tseries.frequencies import to_offset

from savvyshrink.storage.archive import Tree
from savvyshrink.storage.references import UnstorableError, name_of, require_name, resolve

PLAIN = frozenset({type(None), bool, int, float, str})


class Kind(NamedTuple):
    """The classes that one stored type covers, their fields, and how to make one from those."""

    classes: Any
    fields: Callable[[Any], dict[str, Any]]
    make: Callable[..., Any]


def write_value(value: Any) -> Tree:
    """Raises `UnstorableError` for what plain data cannot describe."""
    if type(value) in PLAIN or (type(value) is np.ndarray and not value.dtype.hasobject):
        return value
    if type(value) is list:
        return [write_value(item) for item in value]
    name = _kind_of(value)
    return {"type": name} | {k: write_value(v) for k, v in KINDS[name].fields(value).items()}


def read_value(stored: Tree) -> Any:
    """The inverse of `write_value`."""
    if isinstance(stored, list):
        return [read_value(item) for item in stored]
    if not isinstance(stored, dict):
        return stored
    fields = {name: read_value(field) for name, field in stored.items() if name != "type"}
    return KINDS[stored["type"]].make(**fields)


def _kind_of(value: Any) -> str:
    for name, kind in KINDS.items():
        # A subclass of a built-in container may behave differently, so it is not taken for one.
        if type(value) is kind.classes or (
            isinstance(kind.classes, tuple) and isinstance(value, kind.classes)
        ):
            return name
    if name_of(value):
        return "import"
    return "method" if isinstance(value, MethodType | BuiltinMethodType) else "instance"


def _as_text(kind: type, parse: Callable[[str], Any] | None = None) -> Kind:
    return Kind(kind, lambda v: {"text": str(v)}, lambda text: (parse or kind)(text))


def _collection(kind: type) -> Kind:
    return Kind(kind, lambda v: {"items": list(v)}, lambda items: kind(items))


def _mapping(kind: type) -> Kind:
    return Kind(kind, _entries, lambda keys, values: kind(dict(zip(keys, values, strict=True))))


def _entries(mapping: Any) -> dict[str, Any]:
    return {"keys": list(mapping), "values": list(mapping.values())}


def _attributes(classes: Any, make: Callable[..., Any], *names: str) -> Kind:
    """The attributes that are the arguments of `make`, in their order."""
    return Kind(
        classes,
        lambda v: {name: getattr(v, name) for name in names},
        lambda **fields: make(*(fields[name] for name in names)),
    )


def _zone(zone: dt.tzinfo | None) -> str | float | None:
    """A time zone's name, or else its fixed offset in seconds."""
    if zone is None:
        return None
    # dateutil's local zone has no file until it is looked up.
    named = tz.gettz() if isinstance(zone, tz.tzlocal) else zone
    # As zoneinfo, pytz and dateutil each hold it.
    name = getattr(named, "key", None) or getattr(named, "zone", None)
    if name := name or getattr(named, "_filename", None):
        return _zone_name(name)
    if (offset := zone.utcoffset(None)) is None:
        raise UnstorableError(f"the time zone {zone} has no name")
    return offset.total_seconds()


def _zone_name(name: str) -> str:
    """A path to a zone's file gives its name. /etc/localtime is a link to such a file."""
    path = name if "zoneinfo/" in name or not os.path.isabs(name) else os.path.realpath(name)
    return path.rpartition("zoneinfo/")[2]


def _in_zone(utc: Any, zone: str | float | None) -> Any:
    """A zone only says how to show the instants, so one that is unknown here leaves them in UTC."""
    if zone is None:
        return utc
    # Given a name, pandas uses the library that it does for the user's own data.
    local = _zone_name(zone) if isinstance(zone, str) else dt.timezone(dt.timedelta(seconds=zone))
    instants = utc.tz_localize("UTC")
    try:
        return instants.tz_convert(local)
    except (KeyError, ValueError):
        return instants


def _instant(moment: dt.datetime) -> dict[str, Any]:
    """The text is in UTC if there is a zone, and its digits give the unit."""
    return {"text": str(pd.Timestamp(moment).to_datetime64()), "zone": _zone(moment.tzinfo)}


def _timestamp(text: str, zone: str | float | None) -> pd.Timestamp:
    return _in_zone(pd.Timestamp(np.datetime64(text)), zone)


def dtype_name(dtype: Any) -> str:
    """Its name, if pandas can read that back. Arrow's nested and decimal types become objects."""
    try:
        pd.api.types.pandas_dtype(str(dtype))
    except (TypeError, NotImplementedError):
        return "object"
    return str(dtype)


def _objects(items: list[Any], shape: Any = -1) -> Any:
    return np.fromiter(items, dtype=object, count=len(items)).reshape(shape)


def _column(labelled: pd.Series | pd.Index) -> Any:
    """The values alone: NumPy's array if that holds them as they are, and otherwise pandas'."""
    is_numpy = isinstance(labelled.dtype, np.dtype) and labelled.dtype.kind not in "mM"
    return labelled.to_numpy() if is_numpy else labelled.array


def _times(array: Any) -> dict[str, Any]:
    zone = getattr(array, "tz", None)
    values = (array if zone is None else array.tz_convert(None)).to_numpy()
    return {"values": values, "zone": _zone(zone)}


def with_freq(index: pd.Index, freq: str | None) -> pd.Index:
    """The index with this frequency, if this pandas knows the name and the times follow it."""
    # What pandas raises otherwise depends on its version, and on the library of the time zone.
    with suppress(Exception):
        return type(index)(index, freq=freq) if freq else index
    return index


def _index(values: Any, name: Any, freq: str | None) -> pd.Index:
    return with_freq(pd.Index(values, values.dtype, name=name, tupleize_cols=False), freq)


def _freq_name(index: pd.Index) -> str | None:
    """None unless the name says it all, which it does not of holidays or of opening hours."""
    if isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex) and index.freq is not None:
        with suppress(ValueError):
            return index.freqstr if to_offset(index.freqstr) == index.freq else None
    return None


def _frame(columns: pd.Index, index: pd.Index, values: list[Any]) -> pd.DataFrame:
    return pd.DataFrame(dict(enumerate(values)), index).set_axis(columns, axis=1)


def _instance_fields(value: Any) -> dict[str, Any]:
    """An object that is no more than its class and its attributes."""
    kind = type(value)
    try:
        reduced = value.__reduce_ex__(2)
    except (TypeError, NotImplementedError, PicklingError):
        reduced = ()
    is_plain = reduced[:2] == (copyreg.__newobj__, (kind,)) and not any(reduced[3:])  # type: ignore[attr-defined]
    if not is_plain or hasattr(kind, "__setstate__") or not isinstance(reduced[2], dict | None):
        label = getattr(value, "__name__", None)
        raise UnstorableError(
            f"no other script could import {label}" if label else f"it holds a {kind.__name__}"
        )
    return {"of": require_name(kind), "attributes": reduced[2] or {}}


def _instance(of: str, attributes: dict[str, Any]) -> Any:
    kind = resolve(of)
    instance = kind.__new__(kind)
    vars(instance).update(attributes)
    return instance


# A class stands for itself alone, and a tuple of classes for their subclasses too. The first that
# fits is used.
KINDS: dict[str, Kind] = {
    "tuple": _collection(tuple),
    "set": Kind(set, lambda v: {"items": sorted(v, key=repr)}, lambda items: set(items)),
    "frozenset": _collection(frozenset),
    "dict": _mapping(dict),
    "ordered dict": _mapping(OrderedDict),
    "counter": _mapping(Counter),
    "default dict": Kind(
        defaultdict,
        lambda v: {"factory": v.default_factory, "entries": dict(v)},
        lambda factory, entries: defaultdict(factory, entries),
    ),
    "range": _attributes(range, range, "start", "stop", "step"),
    "slice": _attributes(slice, slice, "start", "stop", "step"),
    "bytes": Kind(bytes, lambda v: {"hex": v.hex()}, lambda hex: bytes.fromhex(hex)),
    "complex": _as_text(complex),
    "decimal": _as_text(Decimal),
    "fraction": _as_text(Fraction),
    "uuid": _as_text(uuid.UUID),
    "pattern": _attributes(re.Pattern, re.compile, "pattern", "flags"),
    "NA": Kind(type(pd.NA), lambda _: {}, lambda: pd.NA),
    "NaT": Kind(type(pd.NaT), lambda _: {}, lambda: pd.NaT),
    "date": _as_text(dt.date, dt.date.fromisoformat),
    "time": _as_text(dt.time, dt.time.fromisoformat),
    "datetime": Kind(dt.datetime, _instant, lambda **at: _timestamp(**at).to_pydatetime()),
    "timestamp": Kind(pd.Timestamp, _instant, _timestamp),
    "timedelta": _attributes(dt.timedelta, dt.timedelta, "days", "seconds", "microseconds"),
    "duration": Kind(
        pd.Timedelta, lambda v: {"value": v.to_timedelta64()}, lambda value: pd.Timedelta(value)
    ),
    "period": Kind(pd.Period, lambda v: {"ordinal": v.ordinal, "freq": v.freqstr}, pd.Period),
    "interval": _attributes(pd.Interval, pd.Interval, "left", "right", "closed"),
    "scalar": Kind((np.generic,), lambda v: {"array": np.asarray(v)}, lambda array: array[()]),
    "dtype": Kind(
        (np.dtype, ExtensionDtype),
        lambda v: {"empty": pd.Series([], dtype=v)},
        lambda empty: empty.dtype,
    ),
    "objects": Kind(
        np.ndarray, lambda v: {"items": v.ravel().tolist(), "shape": list(v.shape)}, _objects
    ),
    "categorical": _attributes(
        pd.Categorical, pd.Categorical.from_codes, "codes", "categories", "ordered"
    ),
    "times": Kind(
        (pd.arrays.DatetimeArray, pd.arrays.TimedeltaArray),
        _times,
        lambda values, zone: _in_zone(pd.Index(values), zone).array,
    ),
    "periods": Kind(
        pd.arrays.PeriodArray,
        lambda v: {"ordinals": v.asi8, "freq": v.freqstr},
        lambda ordinals, freq: pd.PeriodIndex.from_ordinals(ordinals, freq=freq).array,
    ),
    "intervals": _attributes(
        pd.arrays.IntervalArray, pd.arrays.IntervalArray.from_arrays, "left", "right", "closed"
    ),
    "column": Kind(
        (ExtensionArray,),
        lambda v: {"items": v.to_numpy(object).tolist(), "dtype": dtype_name(v.dtype)},
        lambda items, dtype: _column(pd.Series(_objects(items), dtype=dtype_name(dtype))),
    ),
    "range index": _attributes(
        pd.RangeIndex,
        lambda a, b, c, n: pd.RangeIndex(a, b, c, name=n),
        "start",
        "stop",
        "step",
        "name",
    ),
    "multi index": Kind(
        pd.MultiIndex,
        lambda v: {"levels": [v.get_level_values(i) for i in range(v.nlevels)]},
        lambda levels: pd.MultiIndex.from_arrays(levels),
    ),
    "index": Kind(
        (pd.Index,), lambda v: {"values": _column(v), "name": v.name, "freq": _freq_name(v)}, _index
    ),
    "series": Kind(
        (pd.Series,),
        lambda v: {"values": _column(v), "index": v.index, "name": v.name},
        lambda values, index, name: pd.Series(values, index, values.dtype, name),
    ),
    "frame": Kind(
        (pd.DataFrame,),
        lambda v: {
            "columns": v.columns,
            "index": v.index,
            "values": [_column(c) for _, c in v.items()],
        },
        _frame,
    ),
    "enum": Kind(
        (enum.Enum,),
        lambda v: {"of": require_name(type(v)), "name": v.name},
        lambda of, name: resolve(of)[name],
    ),
    "partial": _attributes(
        functools.partial, lambda f, a, k: functools.partial(f, *a, **k), "func", "args", "keywords"
    ),
    "import": Kind((), lambda v: {"name": require_name(v)}, resolve),
    "method": Kind(
        (), lambda v: {"of": v.__self__, "name": v.__name__}, lambda of, name: getattr(of, name)
    ),
    "instance": Kind((), _instance_fields, _instance),
}
