"""The top of the schema: a model of some kind, perhaps with one of its fits, and a version."""

import inspect
from dataclasses import replace
from types import ModuleType
from typing import Any, NamedTuple

from statsmodels.genmod import families
from statsmodels.genmod.families import links

from savvyshrink.families.family import Family
from savvyshrink.moments.dense import Moments
from savvyshrink.results.base import ShrinkageResults
from savvyshrink.results.record import Fit, Ready
from savvyshrink.storage import format_1
from savvyshrink.storage.archive import Tree, pack, unpack
from savvyshrink.storage.codecs import VALUE, Codec, record
from savvyshrink.storage.data_schema import DATASET
from savvyshrink.storage.fit_schema import FIT

# Raise this, and add a migration, if a key changes its name or its meaning.
FORMAT = 2
# Only `risk` for a loss matrix needs the Jacobians, which would be most of a larger fit's file.
MAX_JACOBIAN_COLUMNS = 200
FAMILY_PARAMETERS = ("alpha", "var_power", "eql", "power")


class Saved(NamedTuple):
    """A model, as its kind and its attributes, and the parts of its results if there are any."""

    kind: str
    attributes: dict[str, Any]
    fit: Fit | None
    is_posterior: bool


def _describe(instance: object, home: ModuleType) -> Tree:
    kind = type(instance)
    if getattr(home, kind.__name__, None) is not kind or kind is links.CDFLink:
        raise ValueError(
            f"{kind.__name__} can't be saved: only statsmodels' own families and named links can."
        )
    taken = [name for name in FAMILY_PARAMETERS if name in inspect.signature(kind).parameters]
    return {"name": kind.__name__, "parameters": {name: getattr(instance, name) for name in taken}}


def _write_family(family: Any) -> Tree:
    return _describe(family, families) | {"link": _describe(family.link, links)}


def _read_family(tree: Tree) -> Any:
    link = getattr(links, tree["link"]["name"])(**tree["link"]["parameters"])
    return getattr(families, tree["name"])(link, check_link=False, **tree["parameters"])


FAMILY = record(
    Family,
    source=("distribution", Codec(_write_family, _read_family)),
    estimates_alpha="estimates_alpha",
)
MOMENTS = record(
    Moments,
    nobs="nobs",
    weight="weight",
    mean="mean",
    root="root",
    pivots="pivots",
    quartic="quartic",
    loss="loss",
)
MODELS = {
    "linear": record(dict, dataset=("data", DATASET), _given=("moments", MOMENTS)),
    "glm": record(dict, dataset=("data", DATASET), irls_family=("family", FAMILY)),
    "estimate": record(
        dict, dataset=("data", DATASET), labels=("labels", VALUE), nobs="nobs", df_resid="df_resid"
    ),
}


def dumps(model: Any, results: ShrinkageResults | None) -> bytes:
    """The file that holds a model, and its results if any are given."""
    fit, is_posterior = (results.record, results.is_posterior) if results else (None, False)
    if fit is not None and len(model.dataset.names) > MAX_JACOBIAN_COLUMNS:
        fit = _without_jacobians(fit)
    tree = {"format": FORMAT, "kind": model.kind} | MODELS[model.kind].write(model)
    return pack(tree | {"fit": FIT.write(fit), "is_posterior": is_posterior})


def loads(content: bytes) -> Saved:
    """The inverse of `dumps`."""
    return _read(unpack(content))


def to_pickled(model: Any, results: ShrinkageResults | None) -> dict[str, Any]:
    """A file, as a pickle holds it. An older release looks for "format", and says to upgrade."""
    return {"format": FORMAT, "zip": dumps(model, results)}


def from_pickled(state: dict[str, Any]) -> Saved:
    """Read what a pickle holds, in any format."""
    _check_format(state["format"])
    return _read(format_1.migrate(state)) if state["format"] == 1 else loads(state["zip"])


def _read(tree: Tree) -> Saved:
    _check_format(tree["format"])
    attributes = MODELS[tree["kind"]].read(tree)
    return Saved(tree["kind"], attributes, FIT.read(tree["fit"]), tree["is_posterior"])


def _check_format(version: int) -> None:
    if version > FORMAT:
        raise ValueError(
            f"This was saved in format {version} by a newer savvyshrink; this one reads up to "
            f"format {FORMAT}. Upgrade savvyshrink to load it."
        )


def _without_jacobians(fit: Fit) -> Fit:
    unshrunk = fit.unshrunk and Ready(_without_jacobians(fit.unshrunk()))
    return replace(fit, jacobian=None, unshrunk=unshrunk)
