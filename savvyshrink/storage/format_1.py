"""The migration from format 1, a pickled dict that release 0.1 wrote, to the tree of format 2."""

import ast
import io
import math
import pickle
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg

from savvyshrink.data.levels import as_levels
from savvyshrink.linalg.matrices import Array
from savvyshrink.storage.archive import Tree
from savvyshrink.storage.codecs import Loaded
from savvyshrink.storage.fit_schema import DENSE
from savvyshrink.storage.values import dtype_name, with_freq

State = dict[str, Any]


def migrate(state: State) -> Tree:
    """Format 1 has no posterior and no totals by level, so its fits have none either."""
    settings = state["settings"]
    return {
        "format": 2,
        "kind": state["kind"],
        "data": _dataset(state["dataset"]),
        "moments": settings.get("moments"),
        "family": _family(settings) if "family" in settings else None,
        "fit": state["fit"] and _fit(state["fit"]),
        "is_posterior": False,
    }


def _family(settings: State) -> Tree:
    family, link = (
        {"name": name, "parameters": parameters}
        for name, parameters in (settings["family"], settings["link"])
    )
    return {"distribution": family | {"link": link}}


def _fit(fit: State) -> Tree:
    choice, errors, slopes = fit["choice"], fit["errors"], fit["sensitivity"]
    return {key: fit[key] for key in ("tuning", "nobs", "df_resid", "scale", "constant")} | {
        "coefficients": fit["params"],
        "recipe": {
            "method": choice["method"],
            "options": {"variant": choice["variant"]} if choice["variant"] else {},
            # Its kept columns were refitted given the rest.
            "free": choice["kept"],
            # It says only whether there was a target.
            "target": np.zeros(len(fit["params"])) if choice["has_target"] else None,
            "standardize": choice["standardized"],
        },
        "undetermined": ~DENSE.read(fit["covariance"]["gram"]).identified,
        "cov_type": errors | {"name": errors["cov_type"]},
        "covariance": _covariance(fit["covariance"]),
        "risks": _risks(fit["covariance"], slopes, fit["nobs"]),
        "jacobian": slopes,
        "goodness": fit["goodness"],
        "iteration": fit["iteration"],
        "unshrunk": fit["unshrunk"] and _fit(fit["unshrunk"]),
    }


def _covariance(old: State) -> Tree:
    """Its "middle" is s², or a sandwich's meat in whitened coordinates."""
    is_sandwich = np.ndim(old["middle"]) > 0
    return {
        "gram": {"kind": "dense", **old["gram"]},
        "scale": 0.0 if is_sandwich else old["middle"],
        "meat": [{"scores": old["gram"]["root"], "kernel": old["middle"]}] if is_sandwich else [],
        "shift": old["shift"],
        "unbounded": old["unbounded"] if old["unbounded"].size else None,
        "exists": old["exists"],
    }


def _risks(covariance: State, slopes: State, nobs: float) -> Tree:
    """With ``V = FMF'`` and ``weighed = QFM``, ``tr(QJV)`` is an inner product with its JF."""
    gram, shift, middle = DENSE.read(covariance["gram"]), covariance["shift"], covariance["middle"]

    def risk(weighed: Array, distance: float) -> Tree:
        baseline = np.vdot(weighed, gram.inverse_root)
        sure, plugin = (
            baseline + distance + 2 * np.vdot(weighed, slopes[key]) for key in ("whole", "held")
        )
        return {"sure": float(sure), "plugin": float(plugin), "baseline": float(baseline)}

    count = nobs if math.isfinite(nobs) else 1.0
    coef = risk(np.dot(gram.inverse_root, middle), np.sum(gram.project(shift) ** 2))
    return {
        "edf": slopes["edf"],
        "coef": coef if covariance["exists"] else dict.fromkeys(coef, math.nan),
        "prediction": risk(
            np.dot(gram.root.T, middle) / count, np.sum((gram.root @ shift) ** 2) / count
        ),
    }


def _dataset(old: State) -> Tree:
    design, sample = old["design"], old["sample"]
    if design["kind"] == "arrays":
        design = design | {"names_are_made_up": design["is_made_up"]}
    else:
        design = _formula(design, sample["table"]["x"] if sample else {})
    dropped = {"missing": old["n_missing"], "zero_weight": old["n_zero_weight"]}
    return old | {
        "design": design,
        "dropped": {reason: count for reason, count in dropped.items() if count},
        "rows": sample and sample | sample["table"] | {"index": Loaded(_index(sample["index"]))},
    }


def _index(old: State | None) -> pd.Index | None:
    if old is None:
        return None
    if "range" in old:
        return pd.RangeIndex(*old["range"], name=old["names"][0])
    levels = [pd.Index(v, dtype_name(dtype), tupleize_cols=False) for v, dtype in old["levels"]]
    index = levels[0] if len(levels) == 1 else pd.MultiIndex.from_arrays(levels)
    return with_freq(index, old["freq"]).set_names(old["names"])


def _formula(old: State, values: dict[str, Array]) -> Tree:
    constants = {name: _value(each, name) for name, each in old["constants"].items()}
    categories = {
        k: (as_levels(levels), ordered) for k, (levels, ordered) in old["categories"].items()
    }
    code = [each["code"] for each in old["factors"].values() if each["code"]]
    learned = {k: _learned(k, each, code, constants) for k, each in old["learned"].items()}
    return {
        "kind": "formula",
        "formula": old["formula"],
        "factors": {name: _expression(each) for name, each in old["factors"].items()},
        "inputs": [_expression(each) for each in old["inputs"]],
        "scope": {"constants": Loaded(constants), "learned": learned},
        "layout": {
            "subterms": _subterms(old["subterms"]),
            "levels": {name: Loaded(as_levels(each)) for name, each in old["levels"].items()},
        },
        "categories": Loaded(categories),
        "row_dependent": old["batch_dependent"],
        "spans": Loaded(_spans(old, values)),
        "keeps_blanks": True,
    }


def _expression(old: State) -> Tree:
    return old | {"factor": old["term"], "reads": [Loaded(name) for name in old["variables"]]}


def _subterms(terms: dict[tuple[str, ...], Any]) -> Tree:
    subterms, start = [], 0
    for term, own in terms.items():
        for old in own:
            codings = [_coding(each) for each in old]
            subterms.append({"term": term, "codings": codings, "start": start})
            start += math.prod(each["width"] for each in codings)
    return subterms


def _coding(old: State) -> Tree:
    width = len(old["suffixes"])
    is_full = old["contrast"] is None or width >= len(old["contrast"])
    return old | {"width": width, "is_full": is_full}


def _spans(old: State, values: dict[str, Array]) -> dict[Any, tuple[float, float, float]]:
    """The range and mean of the numbers that the stored rows hold untransformed."""
    return {
        old["factors"][name]["variables"][0]: (float(x.min()), float(x.mean()), float(x.max()))
        for name, x in values.items()
        if old["factors"][name]["code"] is None and name not in old["levels"]
    }


def _learned(name: str, old: State, code: list[str], constants: State) -> Tree:
    fields = {key: _value(each, name) for key, each in old["fields"].items()}
    if old["kind"] != "transform":
        return {"kind": old["kind"]} | {key: Loaded(value) for key, value in fields.items()}
    kind, attributes = fields["transform"], fields["attributes"]
    if kind == "TE":
        return {"kind": "tensor", "columns": _meeting(attributes["_constraints"])}
    if not isinstance(kind, str):
        return {"kind": "other", "class": Loaded(kind), "attributes": Loaded(attributes)}
    knots = attributes["_all_knots"]
    if kind == "BS":
        degree = int(attributes["_degree"])
        columns = np.eye(len(knots) - degree - 1)[:, not _has_intercept(name, code, constants) :]
    else:
        degree, constrained = 3, _meeting(attributes["_constraints"])
        columns = np.eye(len(knots) - (kind == "CC")) if constrained is None else constrained
    spline = {"basis": kind.lower(), "knots": knots, "degree": degree, "columns": columns}
    return {"kind": "spline", **spline}


def _meeting(constraints: Array | None) -> Array | None:
    """The combinations of a basis that patsy takes to meet constraints."""
    if constraints is None:
        return None
    return linalg.qr(np.atleast_2d(constraints).T)[0][:, len(np.atleast_2d(constraints)) :]


def _has_intercept(name: str, code: list[str], constants: State) -> bool:
    """patsy does not remember this argument of ``bs``, so it is read from the call."""
    nodes = (node for each in code for node in ast.walk(ast.parse(each)))
    calls = (node for node in nodes if isinstance(node, ast.Call))
    call = next(each for each in calls if ast.unparse(each.func) == f"learned[{name!r}]")
    given = call.args[4:5] + [k.value for k in call.keywords if k.arg == "include_intercept"]
    return any(eval(ast.unparse(each), {"constant": constants}) for each in given)


class _Unpickler(pickle.Unpickler):
    """Gives the name of each of patsy's spline classes in its place, in case they have moved."""

    def find_class(self, module: str, name: str) -> Any:
        is_spline = module.startswith("patsy.") and name in ("BS", "CR", "CC", "TE")
        return name if is_spline else super().find_class(module, name)


def _value(old: State, name: str) -> Any:
    if "value" in old:
        return old["value"]
    try:
        return _Unpickler(io.BytesIO(old["pickle"])).load()
    except (ImportError, AttributeError) as error:
        raise ValueError(
            f"Cannot load {name!r}, which the formula uses: {error}. Install its module."
        ) from error
