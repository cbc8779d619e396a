"""Estimate the joint effects of linked genetic variants from summary statistics alone.

The data file is a CSV with a row per variant: its name, its marginal effect in a column "effect",
and its genotype covariance with each variant, in columns named after them.
"""

import argparse

import numpy as np
import pandas as pd
from scipy import linalg, stats

import savvyshrink as ss

METHODS = ["OLS", "St", "DSh", "GSR", "SRR", "RR", "auto"]


def simulated_study(people: int, trait_variance: float) -> tuple[pd.DataFrame, pd.Series]:
    """Return the statistics of 60 strongly linked variants, and their true effects: three act."""
    rng = np.random.default_rng(0)
    truth = pd.Series(0.0, index=[f"snp{j}" for j in range(60)])
    truth[["snp10", "snp30", "snp50"]] = [0.3, -0.25, 0.2]
    linkage = linalg.toeplitz(0.98 ** np.arange(len(truth)))
    haplotypes = rng.multivariate_normal(0 * truth, linkage, (2, people), method="cholesky")
    genotypes = pd.DataFrame(np.sum(haplotypes < stats.norm.ppf(0.3), axis=0), columns=truth.index)
    trait = genotypes @ truth + rng.normal(size=people)

    unit = np.sqrt(trait_variance / trait.var(ddof=0))
    effect = genotypes.apply(trait.cov) / genotypes.var()
    return genotypes.cov(ddof=0).assign(effect=unit * effect), unit * truth


def joint_model(study: pd.DataFrame, people: int, trait_variance: float) -> ss.ShrinkageOLS:
    covariance = study[study.index]
    xty = people * study["effect"] * np.diag(covariance)
    # Covariances are centred, which has spent the intercept and one degree of freedom.
    return ss.ShrinkageOLS.from_moments(
        people * covariance, xty, people * trait_variance, nobs=people - 1, intercept=None
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?")
    parser.add_argument("--people", type=int, default=5000, help="the size of the study")
    parser.add_argument("--trait-variance", type=float, default=1.0)
    args = parser.parse_args()

    if args.file:
        study, truth = pd.read_csv(args.file, index_col=0), None
    else:
        study, truth = simulated_study(args.people, args.trait_variance)
    model = joint_model(study, args.people, args.trait_variance)
    fits = {method: model.fit(method) for method in METHODS}

    errors = pd.DataFrame({"SURE": {method: res.risk().sure for method, res in fits.items()}})
    effects = pd.DataFrame({method: res.params for method, res in fits.items()})
    if truth is not None:
        errors["actual"] = (effects.sub(truth, axis=0) ** 2).sum()
        effects["truth"] = truth
    print(f"{args.file or 'Simulated data'}: total squared error of the joint effects")
    print(errors.round(4))
    print("\nThe five largest effects under the default method")
    print(effects.loc[effects["auto"].abs().nlargest(5).index].round(3).to_string())


if __name__ == "__main__":
    main()
