"""Functions and classes are stored by name, as ``module:name``. Reading one imports its module."""

import pkgutil
import sys
from collections.abc import Iterator
from inspect import getattr_static
from types import ModuleType
from typing import Any

# Compiled ufuncs need not say where they come from.
UFUNC_MODULES = ("numpy", "scipy.special")


class UnstorableError(TypeError):
    """A value has no form as plain data. The caller knows what it is for, and what to advise."""


def name_of(value: Any) -> str | None:
    """The shortest name that another script could import it by: ``pandas:cut``, not its file's."""
    if isinstance(value, ModuleType):
        return None if value.__name__ == "__main__" else f"{value.__name__}:"
    names = [getattr(value, key, None) for key in ("__qualname__", "__name__")]
    # This is what SciPy's distributions have. Another object's may be a property that raises.
    names.append(getattr_static(value, "name", None))
    name = next((each for each in names if isinstance(each, str)), "")
    for module in _homes(value) if name else ():
        found: Any = sys.modules.get(module)
        for part in name.split("."):
            found = getattr(found, part, None)
        # A pickle, as format 1 was, gives back a copy of a distribution.
        if found is value or (module == "scipy.stats" and type(found) is type(value)):
            return f"{module}:{name}"
    return None


def require_name(value: Any) -> str:
    if name := name_of(value):
        return name
    raise UnstorableError(f"no other script could import {getattr(value, '__name__', value)}")


def resolve(name: str) -> Any:
    """The inverse of `name_of`."""
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError) as error:
        raise ValueError(
            f"Cannot load {name.replace(':', '.')}, which the formula uses: {error}. "
            "Install its module."
        ) from error


def _homes(value: Any) -> Iterator[str]:
    module = getattr(value, "__module__", None)
    if not isinstance(module, str):
        yield from UFUNC_MODULES
    elif module != "__main__":
        parts = module.split(".")
        yield from (".".join(parts[: end + 1]) for end in range(len(parts)))
