"""The savvySh vignette's simulation tables: how far each method lands from the truth.

Given tests/data/linear.json, this fits the vignette's own six samples and prints its published
distances beside ours. Otherwise it averages over fresh draws from the four designs.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import pandas as pd

import savvyshrink as ss

METHODS = ["OLS", "St", "DSh", "Sh", "SR", "GSR", "LSh", "SRR", "auto"]


def distances(case: dict, folder: Path) -> pd.DataFrame:
    data = pd.read_csv(folder / case["data"].removeprefix("file:"))
    model = ss.ShrinkageOLS.from_formula(case["formula"], data)
    table = pd.DataFrame({"published": case["published_l2"]})
    for label in table.index:
        method, _, variant = label.partition(":")
        res = model.fit(method, variant=variant) if variant else model.fit(method)
        table.loc[label, "savvyshrink"] = np.linalg.norm(res.params - case["true"])
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, help="the vignette's cases, as JSON")
    parser.add_argument("--draws", type=int, default=200)
    args = parser.parse_args()

    if args.file:
        for case in json.loads(args.file.read_text()):
            if "published_l2" in case:
                print(f"{case['name']}: L2 distance to the true coefficients")
                print(distances(case, args.file.parent).round(4), end="\n\n")
    else:
        for design in ss.simulation.DESIGNS:
            print(f"Simulated data: the {design} design, means over {args.draws} draws")
            print(ss.simulation.simulate(design, METHODS, draws=args.draws).round(3), end="\n\n")


if __name__ == "__main__":
    main()
