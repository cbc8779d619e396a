"""Hold a minimum-variance portfolio, re-estimated on a rolling window by each method.

The data file is a CSV of daily prices, oldest first, with one column per asset and no others.
"""

import argparse

import numpy as np
import pandas as pd

import savvyshrink as ss

METHODS = ["OLS", "RR", "POET", "St", "DSh", "Sh", "SR", "GSR", "LSh", "SRR", "LW", "QIS", "auto"]
DAYS_A_YEAR = 252
LARGEST_LOG_MOVE = 0.3


def simulated_prices(days: int = 1000, assets: int = 60) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    market = np.outer(rng.normal(3e-4, 0.01, days), rng.uniform(0.5, 1.5, assets))
    own = rng.normal(0, rng.uniform(0.01, 0.03, assets), (days, assets))
    return pd.DataFrame(100 * np.exp(np.cumsum(market + own, axis=0)))


def daily_returns(prices: pd.DataFrame) -> np.ndarray:
    moves = np.diff(np.log(prices), axis=0)
    # In prices that are not adjusted for splits, a move this large is most likely a split.
    return np.expm1(np.where(np.abs(moves) > LARGEST_LOG_MOVE, 0, moves))


def weights(returns: np.ndarray) -> pd.DataFrame:
    """Estimate the weights that minimise variance and sum to 1, a column for each method."""
    # The residual of this regression is the portfolio's return, less its mean.
    last = returns[:, -1]
    X = np.column_stack([np.ones(len(last)), last[:, None] - returns[:, :-1]])
    model = ss.ShrinkageOLS(last, X)
    slopes = {method: model.fit(method).params[1:] for method in METHODS}
    return pd.DataFrame({method: np.append(w, 1 - w.sum()) for method, w in slopes.items()})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?")
    parser.add_argument("--window", type=int, default=756, help="days that each fit sees")
    parser.add_argument("--hold", type=int, default=63, help="days between fits")
    args = parser.parse_args()

    returns = daily_returns(pd.read_csv(args.file) if args.file else simulated_prices())
    starts = range(args.window, len(returns) - args.hold + 1, args.hold)
    if not starts:
        parser.error(f"--window plus --hold must fit in the {len(returns)} days of returns")
    earned = pd.concat(
        returns[day : day + args.hold] @ weights(returns[day - args.window : day]) for day in starts
    )

    mean, volatility = DAYS_A_YEAR * earned.mean(), np.sqrt(DAYS_A_YEAR) * earned.std()
    table = {"return%": 100 * mean, "volatility%": 100 * volatility, "Sharpe": mean / volatility}
    print(f"{args.file or 'Simulated data'}: annualised over {len(earned)} days out of sample")
    print(pd.DataFrame(table).round(2))


if __name__ == "__main__":
    main()
