"""Predict a class of cybersickness from lagged body signals, with Poisson GLMs.

The data file is a CSV with a column of ones, then the lagged signals, then the sickness score.
"""

import argparse

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import savvyshrink as ss

METHODS = ["ML", "St", "DSh", "SR", "GSR", "LW", "QIS", "auto"]
CLASS_STARTS = [1, 4, 7]


def simulated_recording(rng: np.random.Generator, steps: int = 1000) -> pd.DataFrame:
    signals = pd.DataFrame(lfilter([0.4], [1, -0.9], rng.normal(size=(steps, 4)), axis=0))
    score = rng.poisson(np.exp(0.7 + signals @ [0.5, -0.3, 0.2, 0])).clip(max=9)
    lagged = signals.add_prefix("signal").shift(range(1, 11))
    lagged.insert(0, "Intercept", 1.0)
    return lagged.assign(score=score).dropna()


def split_errors(y: np.ndarray, X: np.ndarray, rng: np.random.Generator) -> pd.DataFrame:
    """Fit on a random 70% of the rows, and score the predicted classes of the others."""
    train, test = np.split(rng.permutation(len(y)), [round(0.7 * len(y))])
    model = ss.ShrinkageGLM(y[train], X[train], family="poisson")
    means = pd.DataFrame({method: model.fit(method).predict(X[test]) for method in METHODS})
    errors = np.floor(means).clip(upper=3).sub(y[test], axis=0)
    mse = (errors**2).mean()
    return pd.DataFrame({"MSE": mse, "RMSE": np.sqrt(mse), "MAE": errors.abs().mean()})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?")
    parser.add_argument("--splits", type=int, default=50)
    args = parser.parse_args()

    rng = np.random.default_rng(0)
    data = pd.read_csv(args.file) if args.file else simulated_recording(rng)
    y = np.digitize(data.iloc[:, -1], CLASS_STARTS)
    signals = data.iloc[:, 1:-1]
    X = np.column_stack([np.ones(len(y)), (signals - signals.mean()) / signals.std()])

    total = sum(split_errors(y, X, rng) for _ in range(args.splits))
    print(f"{args.file or 'Simulated data'}: test error, means over {args.splits} splits")
    print((total / args.splits).round(3))


if __name__ == "__main__":
    main()
