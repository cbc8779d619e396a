"""Memory at ten times the timed sizes, and Parquet files too large for the workers.

Run python tests/benchmarks/scale.py. It needs 4 GB of memory and 5 GB of temporary disk.
"""

import tempfile
import time
import tracemalloc
from functools import partial
from pathlib import Path

import dask.dataframe as dd
from distributed import Client, LocalCluster
from timing import TERMS, arrays, frame

import savvyshrink as ss

WORKER_MEGABYTES, FILES, ROWS_PER_FILE = 700, 160, 300_000


def report_peak(name, input_bytes, make_model):
    """The most that the fit and its standard errors allocate at once, beside their input."""
    tracemalloc.start()
    assert len(make_model().fit().bse)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    print(f"{name}: input {input_bytes / 1e6:,.0f} MB, peak added {peak / 1e6:,.0f} MB")


def in_memory():
    y, x = arrays(5_000_000, 50, "poisson")
    report_peak("linear 5,000,000 x 50", x.nbytes, partial(ss.ShrinkageOLS, y, x))
    report_peak("Poisson 5,000,000 x 50", x.nbytes, partial(ss.ShrinkageGLM, y, x, "poisson"))
    del y, x
    for levels in ((5, 10, 20), (5, 10, 2000)):
        df = frame(3_000_000, "poisson", levels)
        name, size = (
            f"formula 3,000,000 rows, {sum(levels)} levels",
            df.memory_usage(deep=True).sum(),
        )
        report_peak(
            f"linear {name}", size, partial(ss.ShrinkageOLS.from_formula, f"y ~ {TERMS}", df)
        )
        poisson = partial(ss.ShrinkageGLM.from_formula, f"y ~ {TERMS}", df, family="poisson")
        report_peak(f"Poisson {name}", size, poisson)


def on_partitions():
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        memory_limit=f"{WORKER_MEGABYTES}MB",
        host="127.0.0.1",
        dashboard_address=None,
    )
    with tempfile.TemporaryDirectory() as folder, cluster, Client(cluster):
        for seed in range(FILES):
            frame(ROWS_PER_FILE, "poisson", seed=seed).to_parquet(f"{folder}/{seed}.parquet")
        size = sum(path.stat().st_size for path in Path(folder).iterdir())
        print(
            f"Dask: {FILES * ROWS_PER_FILE:,} rows, {size / 1e6:,.0f} MB of Parquet, "
            f"two workers of {WORKER_MEGABYTES} MB"
        )
        poisson = partial(ss.ShrinkageGLM.from_formula, family="poisson")
        for name, from_formula in (("linear", ss.ShrinkageOLS.from_formula), ("Poisson", poisson)):
            start = time.perf_counter()
            res = from_formula(f"y ~ {TERMS}", dd.read_parquet(folder)).fit()
            assert res.nobs == FILES * ROWS_PER_FILE
            print(f"    {name}: {time.perf_counter() - start:.0f} s")


if __name__ == "__main__":
    in_memory()
    on_partitions()
