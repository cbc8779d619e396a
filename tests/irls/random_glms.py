"""GLMs drawn as they really come, and what must hold of their fits.

``python tests/irls/random_glms.py 5000`` checks that many, and counts the outcomes.
"""

import sys
import warnings
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy import linalg, optimize, sparse

import savvyshrink as ss
from savvyshrink.rows.table import Block

LINKS = {
    "binomial": ["logit"] * 6
    + ["probit", "cloglog"] * 2
    + ["loglog", "cauchy", "log", "logc", "identity"],
    "poisson": ["log"] * 4 + ["sqrt", "identity"],
    "negative_binomial": ["log"] * 4 + ["sqrt", "identity"],
    "tweedie": ["log"] * 4 + ["sqrt", "identity"],
    "gamma": ["log"] * 3 + ["inverse", "identity", "sqrt"],
    "inverse_gaussian": ["log"] * 2 + ["inverse_squared", "inverse", "identity"],
    "gaussian": ["identity", "log", "inverse", "sqrt"],
}
FAMILIES = ["binomial"] * 7 + ["poisson"] * 2 + list(LINKS)
UNBOUNDED = {"logit", "probit", "cloglog", "loglog", "cauchy"}


@dataclass(frozen=True)
class Case:
    formula: str
    df: pd.DataFrame
    family: str
    link: str

    @property
    def model(self):
        return ss.ShrinkageGLM.from_formula(
            self.formula, self.df, family=self.family, link=self.link
        )

    @property
    def is_bounded(self):
        """Whether the best means can be on the edge of those that the link gives."""
        if self.df.y.min() < 0:
            return self.link != "identity"
        return self.link not in (UNBOUNDED if self.family == "binomial" else {"log"})


def draw(seed, most_rows=50_000):
    """A case whose response is not constant."""
    rng = np.random.default_rng(seed)
    family = rng.choice(FAMILIES)
    link = str(rng.choice(LINKS[family]))
    while True:
        n = int(np.exp(rng.uniform(np.log(30), np.log(most_rows))))
        df, terms, eta = _design(rng, n)
        df["y"] = _response(rng, family, link, eta)
        if df.y.nunique() > 1:
            return Case("y ~ " + " + ".join(terms), df, str(family), link)


def _design(rng, n):
    df, terms, eta = pd.DataFrame(index=range(n)), [], np.zeros(n)
    kinds = ["number", "flag", "skewed", "factor", "spline", "many"]
    for j, kind in enumerate(rng.choice(kinds, rng.integers(1, 5), p=np.r_[4, 6, 3, 4, 2, 1] / 20)):
        name = f"x{j}"
        if kind == "flag":
            x = np.arange(n) < max(2, n * 10 ** rng.uniform(-3, -0.7))
            df[name] = rng.permutation(x) * 1.0
            eta += df[name].to_numpy() * rng.normal(1.5, 2.5)
        elif kind == "factor" and not any("C(" in term for term in terms):
            levels = int(np.exp(rng.uniform(np.log(3), np.log(min(n / 3, 250)))))
            shares = rng.lognormal(0, rng.uniform(0, 1.5), levels)
            df[name] = np.r_[0, 1, rng.choice(levels, n - 2, p=shares / shares.sum())]
            eta += rng.normal(0, rng.uniform(0, 2), levels)[df[name]]
            name = f"C({name})"
        elif kind == "many":
            x = rng.normal(size=(n, int(min(n * rng.uniform(0.05, 0.4), 40))))
            x += rng.normal(size=(n, 1)) * rng.uniform(0, 2)
            names = [f"{name}_{i}" for i in range(x.shape[1])]
            df = df.join(pd.DataFrame(x, columns=names))
            eta += x @ (rng.normal(0, 0.4, len(names)) * (rng.random(len(names)) < 0.3))
            name = " + ".join(names)
        else:
            z = rng.normal(size=n)
            df[name] = z if kind == "number" else np.exp(z * rng.uniform(0.5, 2.5))
            if kind != "spline" and rng.random() < 0.5:
                z = np.minimum(df[name] / df[name].std(), 6)
            eta += rng.normal(0, 0.7) * z
            if kind == "spline":
                name = f"bs({name}, df={min(rng.integers(4, 11), n // 8 + 1)})"
        terms.append(name)
    return df, terms, np.asarray(eta)


def _response(rng, family, link, eta):
    base = 10 ** rng.uniform(np.log10(0.003), -0.3 if family == "binomial" else 1.5)
    if family == "binomial":
        chance = 1 / (1 + np.exp(-eta) * (1 - base) / base)
        return rng.binomial(1, 1 - chance if rng.random() < 0.15 else chance)
    # A model on another scale is one that somebody would fit only to means of a narrower range.
    mean = base * np.exp(eta.clip(-8, 8) * (1 if link == "log" else 0.3))
    noise = 10 ** rng.uniform(-1.5, 0.3)
    if family in ("poisson", "negative_binomial"):
        is_mixed = family != "poisson" or rng.random() < 0.4
        return rng.poisson(mean * (rng.gamma(1 / noise, noise, len(mean)) if is_mixed else 1))
    unit = 10 ** rng.uniform(-3, 5)
    if family == "tweedie":
        return unit * rng.gamma(rng.poisson(np.sqrt(mean) / noise), noise * np.sqrt(mean))
    if family == "gamma":
        return unit * rng.gamma(1 / noise, noise * mean)
    if family == "inverse_gaussian":
        return unit * rng.wald(mean, base / noise)
    return unit * (mean + rng.normal(0, base * noise / 4, len(mean)))


def is_separated(res, orthonormal=False):
    """By linear programming: whether some direction improves some rows and harms none.

    Orthonormal columns are slower, but resolve the tail of a spline.
    """
    family, y, x = res.model.irls_family, res.model.endog, res.model.exog
    if not family.unreachable:
        return False
    x = x / np.maximum(np.abs(x).max(axis=0), 1e-300)
    rows = np.unique(np.column_stack([family.is_extreme(y) * np.where(y > 0, 1, -1), x]), axis=0)
    side, x = rows[:, 0], rows[:, 1:]
    x = linalg.orth(x) if orthonormal else x
    moves = sparse.csr_array((side[:, None] * x)[side != 0])
    found = optimize.linprog(
        -moves.sum(axis=0),
        A_ub=-moves,
        b_ub=np.zeros(moves.shape[0]),
        A_eq=sparse.csr_array(x[side == 0]),
        b_eq=np.zeros((side == 0).sum()),
        bounds=(-1, 1),
        options={"primal_feasibility_tolerance": 1e-10, "presolve": False},
    )
    return found.success and -found.fun > 1e-7


def check_ml(case, model):
    res = model.fit("ML")
    if res.record.iteration.separating:
        assert is_separated(res) or is_separated(res, True), "a separation that is not there"
        return "separated"
    if is_separated(res):
        # A basis function can be 1e-12 in the last row that it separates, too little to prove it.
        assert "bs(" in case.formula, "a separation that was missed"
        return "separated, without proof"
    if (theirs := by_statsmodels(res)) is None:
        return f"{res.stop_reason}, where statsmodels fails"
    assert res.converged, res.stop_reason
    if agree(res, theirs):
        return "equals statsmodels"
    # statsmodels caps an outlier's deviance, and so can converge to the wrong place.
    family, eta = model.irls_family, model.exog @ theirs.params
    if res.deviance <= family.deviance(Block(model.exog, model.endog), eta, family.mean(eta)):
        return "beats statsmodels"
    # Without a concave likelihood there can be several maxima.
    assert agree(res, by_statsmodels(res, res.params.to_numpy())), "differs from statsmodels"
    return "another local maximum"


def by_statsmodels(res, start=None):
    """Its fit of the same model, if that converges to valid means."""
    model = res.model
    try:
        theirs = sm.GLM(model.endog, model.exog, res.family).fit(
            start, tol=1e-9, tol_criterion="params"
        )
    except ValueError:
        return None
    eta = model.exog @ theirs.params
    is_inside = model.irls_family.slack(eta).min() > 1e-6 * np.abs(eta).max()
    return theirs if theirs.converged and is_inside else None


def agree(res, theirs):
    x = res.model.exog
    errors = np.sqrt(((x @ theirs.cov_params()) * x).sum(axis=1))
    return (np.abs(x @ (res.params - theirs.params)) <= 1e-3 * errors).all()


def check_shrunk(case, model, method):
    res = model.fit(method)
    assert np.isfinite(res.params).all()
    if res.stop_reason == "separation":
        assert method != "auto", "the default is infinite"
        assert is_separated(res) or is_separated(res, True), "a separation that is not there"
    else:
        assert res.converged or (case.is_bounded and res.stop_reason == "boundary"), res.stop_reason
    return res.stop_reason


def check_firth(seed):
    """On a one-way table, Firth's method adds a half to each count."""
    rng = np.random.default_rng(seed)
    sizes = np.exp(rng.uniform(0, np.log(3000), rng.integers(2, 9))).astype(int)
    chances = 10 ** rng.uniform(np.log10(0.003), 0, len(sizes))
    events = rng.binomial(sizes, chances)
    events[0], sizes[0] = max(events[0], 1), max(sizes[0], events[0] + 2)
    g = np.repeat(np.arange(len(sizes)), sizes)
    y = np.concatenate([np.arange(n) < k for n, k in zip(sizes, events, strict=True)]) * 1
    family = rng.choice(["binomial", "poisson"], p=[0.75, 0.25])
    res = ss.ShrinkageGLM.from_formula("y ~ C(g)", {"y": y, "g": g}, family=family).fit("Firth")
    eta = np.log((events + 0.5) / (sizes if family == "poisson" else sizes - events + 0.5))
    assert res.converged, res.stop_reason
    np.testing.assert_allclose(res.params, np.r_[eta[0], eta[1:] - eta[0]], atol=1e-5)
    return "equals the closed form"


def checks(seed, most_rows=50_000):
    """For each method, a function that checks its fit to this draw and says how that ended."""
    case = draw(seed, most_rows)
    model = case.model
    return {
        "ML": lambda: check_ml(case, model),
        **{m: lambda m=m: check_shrunk(case, model, m) for m in ("auto", "RR", "JS")},
        "Firth": lambda: check_firth(seed),
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    outcomes = Counter()
    for seed in range(*map(int, sys.argv[1:])):
        for method, check in checks(seed).items():
            try:
                outcomes[method, check()] += 1
            except Exception as error:
                outcomes[method, "FAILED"] += 1
                print(f"seed {seed}, {method}: {error!r:.200}", flush=True)
    for (method, outcome), count in sorted(outcomes.items()):
        print(f"{method:6} {outcome:36} {count}")
