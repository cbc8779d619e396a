"""Follow an outcome through the years around a law, with state and year effects absorbed.

The data file is a CSV with the columns sid (the state), year, l_homicide (the outcome) and lag0,
which is 1 in the year of a state's law.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import savvyshrink as ss

# Years further from the law than these are counted with them.
FIRST, LAST = -5, 4
YEARS = [year for year in range(FIRST, LAST + 1) if year != -1]
STEP = 0.2
COLUMNS = ["sid", "year", "l_homicide", "lag0"]


def simulated_states(rng: np.random.Generator, states: int = 50) -> pd.DataFrame:
    panel = pd.MultiIndex.from_product([range(states), range(2000, 2011)], names=["sid", "year"])
    panel = panel.to_frame(index=False)
    since = panel.year - rng.choice([2005, 2006, 2007, np.inf, np.inf], states)[panel.sid]
    mean = (
        rng.normal(1.4, 0.5, states)[panel.sid] - 0.01 * (panel.year - 2000) + STEP * (since >= 0)
    )
    return panel.assign(lag0=(since == 0).astype(int), l_homicide=rng.normal(mean, 0.15))


def with_event_time(panel: pd.DataFrame) -> pd.DataFrame:
    """Count the years since the law. A state without one stays at -1, the base."""
    start = panel.sid.map(panel[panel.lag0 == 1].groupby("sid").year.min())
    years = (panel.year - start).clip(FIRST, LAST).fillna(-1).astype(int)
    # The order tells the default that neighbouring years are likely to be alike.
    return panel.assign(event=pd.Categorical(years, ordered=True))


def event_model(panel: pd.DataFrame) -> ss.ShrinkageOLS:
    formula = "l_homicide ~ C(event, Treatment(-1))"
    return ss.ShrinkageOLS.from_formula(formula, with_event_time(panel), absorb=["sid", "year"])


def one_step(names: list[str]) -> tuple[list[str], list[str]]:
    """The restrictions that nothing happens before the law, and the same in each year after."""
    before, (first, *later) = names[: YEARS.index(0)], names[YEARS.index(0) :]
    return [f"{name} = 0" for name in before], [f"{name} = {first}" for name in later]


def simulate(draws: int) -> pd.DataFrame:
    """Each fit's mean coefficients and root mean squared error, where the truth is one step."""
    rng, truth = np.random.default_rng(0), STEP * np.greater_equal(YEARS, 0)
    found = {"OLS": [], "toward zero": [], "toward a step": []}
    for _ in range(draws):
        model = event_model(simulated_states(rng))
        no_trend, level = one_step(model.exog_names)
        found["OLS"].append(model.fit("OLS").params)
        found["toward zero"].append(model.fit().params)
        found["toward a step"].append(model.fit(restrictions=no_trend + level).params)
    rows = {
        name: [*np.mean(params, axis=0), np.sqrt(np.mean((np.array(params) - truth) ** 2))]
        for name, params in found.items()
    }
    return pd.DataFrame(rows, [*YEARS, "RMSE"]).T


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?")
    parser.add_argument("--pictures", type=Path, help="a folder to draw into")
    parser.add_argument("--draws", type=int, help="compare the fits on this many simulated panels")
    args = parser.parse_args()
    if args.draws:
        print(f"Simulated data: a step of {STEP} at the law, {args.draws} panels")
        print((simulate(args.draws).round(3) + 0.0).to_string())
        return

    panel = pd.read_csv(args.file) if args.file else simulated_states(np.random.default_rng(0))
    model = event_model(panel[COLUMNS])
    no_trend, level = one_step(model.exog_names)
    # Shrinking toward zero would smooth the jump at the law into a trend that starts before it.
    res = model.fit(
        restrictions=no_trend + level, cov_type="cluster", cov_kwds={"groups": "sid"}, use_t=True
    )

    test = res.f_test(no_trend)
    print(f"{args.file or 'Simulated data'}: effects against the year before the law")
    print(res.summary_frame(terms="event").set_axis(YEARS).round(3))
    print(f"\nNo trend before the law: F = {test.fvalue:.2f}, p = {test.pvalue:.2f}")
    if args.pictures:
        figure = res.plot(terms="event")
        figure.axes[0].set(yticklabels=YEARS, ylabel="Years since the law")
        figure.savefig(args.pictures / "event_study.png")


if __name__ == "__main__":
    main()
