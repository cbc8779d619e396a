"""Timing, and the seeded data that the speed and memory benchmarks share."""

import time

import numpy as np
import pandas as pd

NUMBERS = [f"x{j}" for j in range(10)]
TERMS = " + ".join([*NUMBERS, "region", "sector", "grade"])


def best_time(call, budget=1.0):
    """The shortest of as many runs as fit in `budget` seconds, and the last answer."""
    time.sleep(0.2)  # Lets the previous library's idle BLAS threads stop spinning.
    times = []
    # The first run may include compiling, so only a very slow call goes without a second.
    while sum(times[1:]) < budget and sum(times) < 15:
        start = time.perf_counter()
        answer = call()
        times.append(time.perf_counter() - start)
    return min(times), answer


def milliseconds(seconds):
    return f"{1000 * seconds:,.0f}" if seconds >= 0.1 else f"{1000 * seconds:.3g}"


def arrays(n, k, family="gaussian", seed=0):
    """A response, and k correlated columns of which the first is the intercept."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((n, k))
    x += 0.5 * rng.standard_normal((n, 1))
    x[:, 0] = 1
    return respond(rng, x @ rng.normal(0, 0.6 / np.sqrt(k), k), family), x


def frame(n, family="gaussian", levels=(5, 10, 20), seed=0):
    """A response, ten numbers and three text factors."""
    rng = np.random.default_rng(seed)
    df = pd.DataFrame(rng.standard_normal((n, 10)), columns=NUMBERS)
    effects = np.random.default_rng(0)
    eta = df.to_numpy() @ effects.normal(0, 0.15, 10)
    for name, count in zip(("region", "sector", "grade"), levels, strict=True):
        codes = rng.integers(count, size=n)
        df[name] = np.array([f"{name} {level:04}" for level in range(count)])[codes]
        eta += effects.normal(0, 0.2, count)[codes]
    return df.assign(y=respond(rng, eta, family))


def respond(rng, eta, family):
    if family == "poisson":
        return rng.poisson(np.exp(eta)).astype(float)
    if family == "binomial":
        return rng.binomial(1, 1 / (1 + np.exp(-eta))).astype(float)
    return eta + rng.standard_normal(len(eta))
