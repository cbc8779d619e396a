"""Time everything after the fit, small and large: python tests/benchmarks/interfaces.py."""

import io
import sys
import time
import warnings
from functools import partial

import numpy as np
import pandas as pd
from timing import TERMS, arrays, frame, milliseconds

import savvyshrink as ss


def from_arrays(n, k):
    y, x = arrays(n, k)
    return partial(ss.ShrinkageOLS, y, x), x


def from_formula(n, family="gaussian", **levels):
    df = frame(n, family, **levels)
    if family == "gaussian":
        return partial(ss.ShrinkageOLS.from_formula, f"y ~ {TERMS}", df), df
    return partial(ss.ShrinkageGLM.from_formula, f"y ~ {TERMS}", df, family=family), df


CASES = {
    "1,000 x 11": partial(from_arrays, 1000, 11),
    "1,260 x 441": partial(from_arrays, 1260, 441),
    "500,000 x 50": partial(from_arrays, 500_000, 50),
    "200 x 20,000": partial(from_arrays, 200, 20_000),
    "formula": partial(from_formula, 300_000),
    "Poisson": partial(from_formula, 300_000, "poisson"),
    "2,000 levels": partial(from_formula, 300_000, levels=(5, 10, 2000)),
}


def time_calls(make_model, rows):
    """The better of two runs of each quick call, on fresh fits, since results cache parts."""
    groups, stored = np.arange(len(rows)) % 100, io.BytesIO()
    make_model().fit().save(stored)
    on_results = {
        "summary": lambda res: res.summary().as_text(),
        "risk": lambda res: res.risk(),
        "predict, 10 rows": lambda res: res.predict(rows[:10]),
        "predict": lambda res: res.predict(rows),
        "get_prediction": lambda res: res.get_prediction(rows).summary_frame(),
        "save": lambda res: res.save(io.BytesIO()),
        "load": lambda _: ss.load(io.BytesIO(stored.getvalue())),
    }
    covariances = {"HC1": None, "HC3": None, "cluster": {"groups": groups}, "HAC": {"maxlags": 5}}
    calls = {"fit": lambda _: make_model().fit().bse}
    for name, kwds in covariances.items():
        calls[f"fit, {name}"] = lambda _, name=name, kwds=kwds: (
            make_model().fit(cov_type=name, cov_kwds=kwds).bse
        )
    calls |= on_results | {"compare": lambda _: make_model().compare().summary()}

    def once(name):
        res = make_model().fit() if name in on_results else None
        start = time.perf_counter()
        calls[name](res)
        return time.perf_counter() - start

    times = {name: once(name) for name in calls}
    return {name: milliseconds(t if t > 2 else min(t, once(name))) for name, t in times.items()}


def slowest_summary():
    model = from_arrays(1260, 441)[0]
    times = {}
    for method in [*model().compare(), "POET"]:
        res, start = model().fit(method), time.perf_counter()
        res.summary().as_text()
        times[method] = time.perf_counter() - start
    slowest = max(times, key=times.get)
    return f"Slowest summary at 1,260 x 441: {slowest}, {milliseconds(times[slowest])} ms"


if __name__ == "__main__":
    warnings.simplefilter("error")
    print(slowest_summary())
    table = pd.DataFrame({name: time_calls(*CASES[name]()) for name in sys.argv[1:] or CASES})
    print(f"Milliseconds:\n{table.to_string()}")
