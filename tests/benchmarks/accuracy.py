"""Measure each method's excess prediction error, relative to OLS or ML.

Run ``python tests/benchmarks/accuracy.py``. The method is described in docs/accuracy.rst.
"""

import argparse
import warnings
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import accuracy_data
import numpy as np
import pandas as pd
import patsy
import statsmodels.api as sm
from accuracy_fitters import GLM_FITTERS, LINEAR_FITTERS, Fitter, Sample
from threadpoolctl import threadpool_limits

from savvyshrink import simulation

FAMILIES = {
    "linear": sm.families.Gaussian,
    "binomial": sm.families.Binomial,
    "poisson": sm.families.Poisson,
}
# Deviances are averaged over at most this many rows of a population.
SCORING_ROWS = 10_000


@dataclass(frozen=True)
class Study:
    """Data sets, the training sizes in rows per column, and the number of samples of each."""

    data_sets: list[accuracy_data.DataSet]
    sizes: tuple[int, ...]
    draws: int
    fitters: dict[str, Fitter]


STUDIES = {
    "linear": Study(accuracy_data.LINEAR, (3, 10), 200, LINEAR_FITTERS),
    "linear-holdout": Study(accuracy_data.LINEAR_HOLDOUT, (3, 10), 100, LINEAR_FITTERS),
    "glm": Study(accuracy_data.GLM, (8, 25), 50, GLM_FITTERS),
    "glm-holdout": Study(accuracy_data.GLM_HOLDOUT, (8, 25), 50, GLM_FITTERS),
}
SIMULATED_DRAWS = 100


class Population:
    """A whole data set, whose own unshrunk fit is the truth."""

    def __init__(self, data_set: accuracy_data.DataSet, frame: pd.DataFrame):
        self.data_set, self.frame = data_set, frame
        self.family = FAMILIES[data_set.family]()
        y, X = patsy.dmatrices(data_set.formula, frame, NA_action="raise")
        self.y, self.X = np.asarray(y)[:, 0], np.asarray(X)
        exposure = frame[data_set.exposure] if data_set.exposure else np.ones(len(frame))
        self.offset = np.log(np.asarray(exposure))
        self.truth = sm.GLM(self.y, self.X, self.family, offset=self.offset).fit().params

    def samples(self, rows_per_column: int, draws: int) -> Iterator[Sample]:
        """Draw rows with replacement, passing over samples that leave a coefficient unknown."""
        rng = np.random.default_rng([zlib.crc32(self.data_set.name.encode()), rows_per_column])
        n, k = self.X.shape
        while draws:
            rows = rng.integers(n, size=rows_per_column * k)
            if np.linalg.matrix_rank(self.X[rows]) == k and np.ptp(self.y[rows]):
                draws -= 1
                frame = self.frame.iloc[rows].reset_index(drop=True)
                formula, offset = self.data_set.formula, self.offset[rows]
                yield Sample(self.y[rows], self.X[rows], formula, frame, self.family, offset)

    @cached_property
    def _scoring(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        rows = np.random.default_rng(0).permutation(len(self.X))[:SCORING_ROWS]
        X, offset = self.X[rows], self.offset[rows]
        return X, offset, self.family.fitted(X @ self.truth + offset)

    def excess(self, params: np.ndarray) -> float:
        """The mean deviance of these predictions from the true means: squared error, if linear."""
        X, offset, true_means = self._scoring
        eta = X @ params + offset
        if self.data_set.family != "linear":
            eta = eta.clip(-30, 30)
        return self.family.deviance(true_means, self.family.fitted(eta)) / len(X)


def fit_all(fitters: dict[str, Fitter], sample: Sample) -> dict[str, np.ndarray]:
    """Each fitter's coefficients. Tiny samples draw many warnings from the unshrunk fits."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return {name: fit(sample) for name, fit in fitters.items()}


def run_study(study: Study, fitters: dict[str, Fitter], draws: int) -> pd.DataFrame:
    """One column per case: mean excess error if linear, and otherwise median excess deviance."""
    cases = {}
    for data_set in study.data_sets:
        if (frame := data_set.load()) is None:
            print(f"Skipping {data_set.name}: SAVVYSHRINK_DATA is not set.")
            continue
        population = Population(data_set, frame)
        for size in study.sizes:
            errors = pd.DataFrame(
                {name: population.excess(b) for name, b in fit_all(fitters, sample).items()}
                for sample in population.samples(size, draws)
            )
            average = "mean" if data_set.family == "linear" else "median"
            cases[data_set.name, size] = errors.agg(average, skipna=False)
    return pd.DataFrame(cases)


def run_simulated(fitters: dict[str, Fitter], draws: int) -> pd.DataFrame:
    """One column per design: the mean squared error of the fitted values."""
    cases = {}
    for design, generate in simulation.DESIGNS.items():
        errors = []
        for seed in range(draws):
            drawn = generate(seed=seed)
            X, truth = drawn.X.to_numpy(), drawn.truth.to_numpy()
            fits = fit_all(fitters, Sample(drawn.y.to_numpy(), X))
            errors.append({name: np.mean((X @ (b - truth)) ** 2) for name, b in fits.items()})
        cases[design] = pd.DataFrame(errors).mean()
    return pd.DataFrame(cases)


def report(title: str, errors: pd.DataFrame) -> None:
    """Print the errors as ratios to the first row's, by method and then by case."""
    ratios = errors.iloc[1:] / errors.iloc[0]
    overall = pd.DataFrame(
        {
            "geometric mean": np.exp(np.log(ratios).mean(axis=1)),
            "0/1 responses only": np.exp(np.log(ratios.dropna(axis=1)).mean(axis=1)),
            "worst case": ratios.max(axis=1),
        }
    )
    # Only LogisticRegressionCV leaves gaps, on counts. It is compared where it has none.
    if ratios.notna().all(axis=None):
        del overall["0/1 responses only"]
    print(f"\n== {title}: excess error relative to {errors.index[0]} ==")
    for table in (overall, ratios.T):
        print(table.to_string(float_format="{:.3f}".format), end="\n\n", flush=True)


def choose(fitters: dict[str, Fitter], prefixes: list[str] | None) -> dict[str, Fitter]:
    """The baseline, which comes first, and the fitters whose names start as asked."""
    wanted = (next(iter(fitters)), *(prefixes or [""]))
    return {name: fit for name, fit in fitters.items() if name.startswith(wanted)}


def main() -> None:
    titles = [*STUDIES, "simulated"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", nargs="+", choices=titles, default=titles)
    parser.add_argument("--methods", nargs="+", help="only the methods whose names start so")
    parser.add_argument("--draws", type=int, help="samples per case")
    options = parser.parse_args()
    for title in options.studies:
        if study := STUDIES.get(title):
            fitters = choose(study.fitters, options.methods)
            errors = run_study(study, fitters, options.draws or study.draws)
        else:
            fitters = choose(LINEAR_FITTERS, options.methods)
            fitters.pop("auto, formula", None)
            errors = run_simulated(fitters, options.draws or SIMULATED_DRAWS)
        report(title, errors)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
