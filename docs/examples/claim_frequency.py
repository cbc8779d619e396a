"""Update a motor tariff from a small book of policies, by shrinking toward the earlier tariff.

The data file is a CSV of policies with the columns numclaims, exposure, veh_value, veh_age,
veh_body, gender, area and agecat. It has no dates, so a random half stands in for earlier years.
"""

import argparse

import numpy as np
import pandas as pd
import statsmodels.api as sm

import savvyshrink as ss

FORMULA = "numclaims ~ veh_value + C(veh_age) + veh_body + gender + area + C(agecat)"
POISSON = sm.families.Poisson()


def simulated_policies(rng: np.random.Generator, count: int = 30_000) -> pd.DataFrame:
    book = pd.DataFrame(
        {
            "exposure": rng.uniform(0.05, 1, count),
            "veh_value": rng.gamma(3, 0.6, count),
            "veh_age": rng.integers(1, 5, count),
            "veh_body": rng.choice(["HBACK", "SEDAN", "UTE"], count),
            "gender": rng.choice(["F", "M"], count),
            "area": rng.choice(list("ABCDEF"), count),
            "agecat": rng.integers(1, 7, count),
        }
    )
    log_rate = -1.4 + 0.1 * book.veh_value - 0.15 * book.agecat + 0.4 * (book.area == "F")
    return book.assign(numclaims=rng.poisson(book.exposure * np.exp(log_rate)))


def frequency_model(book: pd.DataFrame) -> ss.ShrinkageGLM:
    return ss.ShrinkageGLM.from_formula(FORMULA, book, family=POISSON, exposure="exposure")


def held_out_deviances(book: pd.DataFrame, rng: np.random.Generator) -> pd.Series:
    """Set a tariff on 50% of the policies, update it on 10%, and score it on the other 40%."""
    part = rng.choice(3, len(book), p=[0.5, 0.1, 0.4])
    earlier, recent, future = (book[part == i] for i in range(3))
    tariff = frequency_model(earlier).fit()
    model = frequency_model(recent)
    fits = {
        "ML": model.fit("ML"),
        "auto": model.fit(),
        "JS toward the tariff": model.fit("JS", target=tariff.params),
        "auto toward the tariff": model.fit(target=tariff.params),
        "the tariff unchanged": tariff,
    }
    return pd.Series(
        {
            name: POISSON.deviance(future.numclaims, res.predict(future))
            for name, res in fits.items()
        }
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?")
    parser.add_argument("--splits", type=int, default=20)
    args = parser.parse_args()

    rng = np.random.default_rng(0)
    book = pd.read_csv(args.file) if args.file else simulated_policies(rng)
    # A rare body type may have no claims in a small book, and then ML does not exist.
    share = book.veh_body.map(book.veh_body.value_counts(normalize=True))
    book["veh_body"] = book.veh_body.where(share >= 0.02, "OTHER")

    deviances = pd.DataFrame([held_out_deviances(book, rng) for _ in range(args.splits)])
    excess = deviances.sub(deviances["ML"], axis=0)
    print(f"{args.file or 'Simulated data'}: held-out deviance, means over {args.splits} splits")
    table = {"deviance": deviances.mean(), "minus_ML": excess.mean(), "std_error": excess.sem()}
    print(pd.DataFrame(table).round(1))


if __name__ == "__main__":
    main()
