"""Progress bars for long jobs."""

import sys
from collections.abc import Iterable
from typing import TypeVar

T = TypeVar("T")

DELAY_SECONDS = 1.0


def track(items: Iterable[T], label: str, enabled: bool = True) -> Iterable[T]:
    """Iterate, with a bar once the job has run for a second on a terminal or in a notebook."""
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if not (enabled and watched):
        return items
    # The text bar also works in notebooks, where the widget needs another package.
    from tqdm import tqdm

    return tqdm(items, desc=label, delay=DELAY_SECONDS, leave=False)
