"""Large arrays are borrowed, not copied, so an edit to one must not pass unnoticed."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from savvyshrink.data.array_matrix import ArrayMatrix
from savvyshrink.rows.table import Table

T = TypeVar("T")


class EditGuard:
    """The fingerprints of borrowed memory, as they were when a model was made."""

    def __init__(self, borrowed: Sequence[ArrayMatrix] = ()) -> None:
        self._fingerprints = [(matrix, matrix.fingerprint) for matrix in borrowed]
        self._readers: list[None] = []

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Check the memory once, for all the passes made inside."""
        if not self._readers:
            self.check()
        self._readers.append(None)
        try:
            yield
        finally:
            self._readers.pop()

    def check(self) -> None:
        for matrix, original in self._fingerprints:
            if not np.array_equal(matrix.take_fingerprint(), original):
                raise ValueError(
                    "The array that this model was made from has been edited since, and it was too "
                    "large to copy. Make the model again, or give it a copy of the array."
                )


@dataclass(frozen=True)
class GuardedTable(Table):
    """A table whose every pass starts by checking for edits."""

    guard: EditGuard = field(default_factory=EditGuard)

    def reduce(self, summarise: Callable[[Table], T], merge: Callable[[T, T], T]) -> T:
        with self.guard.reading():
            return summarise(self)
