"""Warning classes, and the wording that error messages share."""

import difflib
import inspect
import warnings
from collections.abc import Iterable
from pathlib import Path

from statsmodels.tools import sm_exceptions


class ShrinkageWarning(UserWarning):
    """Base class of every warning that savvyshrink raises."""


class RankWarning(ShrinkageWarning):
    """Some columns are collinear, so their coefficients are not identified."""


class ConvergenceWarning(ShrinkageWarning, sm_exceptions.ConvergenceWarning):
    """A GLM fit ran out of steps, or stopped at the boundary of the valid means."""


class SeparationWarning(ShrinkageWarning):
    """Some responses are predicted perfectly, so the ML estimate is infinite."""


def warn(message: str, category: type[ShrinkageWarning]) -> None:
    """Warn, pointing at the first caller outside this package."""
    package = Path(__file__).parent
    frame, level = inspect.currentframe(), 1
    while frame and Path(frame.f_code.co_filename).is_relative_to(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def listing(names: Iterable[object], most: int = 8) -> str:
    """Quote the first few names, and count the others."""
    quoted = [repr(name) for name in names]
    more = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + more


def unknown(kind: str, name: object, choices: Iterable[object]) -> str:
    """Say that `name` is no known `kind`, and offer the nearest choice, or else all of them."""
    by_folded = {str(choice).casefold(): choice for choice in choices}
    message = f"Unknown {kind} {name!r}."
    # Swapped letters are the commonest slip, and the one that difflib scores worst.
    folded = str(name).casefold()
    nearest = [choice for choice in by_folded if sorted(choice) == sorted(folded)]
    nearest = nearest or difflib.get_close_matches(folded, by_folded, n=1)
    if nearest:
        return f"{message} Did you mean {by_folded[nearest[0]]!r}?"
    return f"{message} Choose from {listing(by_folded.values(), 16)}." if by_folded else message
