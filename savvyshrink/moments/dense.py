"""The mergeable summary of a set of rows, and the pass that takes it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from savvyshrink.linalg.cholesky import PartialRoot, partial_root, solve_triangle
from savvyshrink.linalg.matrices import (
    Array,
    BlockMatrix,
    compress,
    cross_products,
    premultiply,
    squared_norms,
    to_dense,
)
from savvyshrink.moments.augment import Scratch, augment, origin
from savvyshrink.rows.table import Block, Rows, Table, add_each

# Below this many operations, a QR of every column is cheap, and the most accurate.
SMALL_QR = 10**7
# What other columns leave of a column is rounding if it is under this share of its spread,
# or under this many times the precision of its values.
RANK_TOLERANCE = 2e-12
VALUE_PRECISION = 16 * np.finfo(float).eps

# Gives a block other weights and responses, and a loss (or several) to add up in the same pass.
Reweigh: TypeAlias = Callable[[Block], tuple[Block, Any]]


@dataclass(frozen=True)
class Moments:
    """All that least squares needs to know of the rows ``[x, y]``.

    Attributes
    ----------
    nobs, weight : float
        The number of rows, and the sum of their weights.
    mean : ndarray, (k + 1,)
        The weighted means.
    root : ndarray, (m, k + 1)
        ``root'root`` is the weighted, centred cross-products.
    pivots : ndarray of int, optional
        If x's varying columns are well conditioned, the order that makes `root` triangular.
    quartic : float, optional
        ``Σ ‖x_i‖⁴`` of the weighted rows, which Ledoit and Wolf's rule needs.
    loss : float or ndarray
        The total that a `Reweigh` reported.
    """

    nobs: float
    weight: float
    mean: Array
    root: Array
    pivots: Array | None = None
    quartic: float | None = None
    loss: Any = 0.0

    @property
    def uncentred_root(self) -> Array:
        return np.vstack([np.sqrt(self.weight) * self.mean, self.root])

    @property
    def design_root(self) -> Array:
        """A root of ``X'WX``."""
        return self.uncentred_root[:, :-1]

    def response_squares(self, centred: bool) -> float:
        """The weighted sum of squares of y."""
        y = self.root[:, -1]
        return float(y @ y + (0.0 if centred else self.weight * self.mean[-1] ** 2))

    def merge(self, other: "Moments") -> "Moments":
        """The summary of both sets of rows."""
        weight = self.weight + other.weight
        share = other.weight / weight if weight else 0.0
        gap = other.mean - self.mean
        between = np.sqrt(self.weight * share) * gap
        return Moments(
            nobs=self.nobs + other.nobs,
            weight=weight,
            mean=self.mean + share * gap,
            root=compress(np.vstack([self.root, other.root, between])),
            quartic=None if self.quartic is None else self.quartic + (other.quartic or 0.0),
            loss=self.loss + other.loss,
        )


def rounding_noise(spread: Array, level: Array) -> Array:
    """For columns with these norms about and of their means, the norm that is only rounding."""
    noise = np.maximum(RANK_TOLERANCE * spread, VALUE_PRECISION * level)
    return noise + (noise == 0)


def take_dense_moments(rows: Rows, reweigh: Reweigh | None, quartic: bool, floor: float) -> Moments:
    """Summarise the rows in one pass over the partitions."""
    return rows.reduce(lambda table: _summarise(table, reweigh, quartic, floor), Moments.merge)


def split_means(root: Array, shift: Array | float = 0.0) -> tuple[float, Array, Array]:
    """The weight, means and centred root, from a root of ``[1, x − shift, y − shift]``."""
    ones = float(root[0, 0])
    return ones**2, shift + root[0, 1:] / (ones or 1.0), root[1:, 1:]


def quartic_sum(block: Block) -> float:
    """``Σ ‖x_i‖⁴`` of a block's weighted rows."""
    norms = squared_norms(block.x)
    return block.total(norms * (norms if block.weights is None else norms * block.weights))


def _summarise(table: Table, reweigh: Reweigh | None, quartic: bool, floor: float) -> Moments:
    n, k = table.x.shape
    shift, scratch = origin(table, with_response=reweigh is None), Scratch()

    def read(rows: slice) -> tuple[BlockMatrix, tuple[Any, ...]]:
        block = table.block(rows)
        block, loss = reweigh(block) if reweigh else (block, 0.0)
        totals = block.nobs, loss, quartic_sum(block) if quartic else 0.0
        return augment(block, shift, scratch), totals

    def multiply(rows: slice) -> tuple[Any, ...]:
        z, totals = read(rows)
        return cross_products(z), *totals

    pivots = None
    if n <= k:
        # Wide rows are smaller than their cross-products.
        z, (nobs, loss, fourth) = read(slice(0, n))
        root = _centre_rows(to_dense(z))
    else:
        products, nobs, loss, fourth = table.fold(multiply, add_each, 0, k * k // 4)
        partial = partial_root(products, floor)
        if partial.weak and n * k * k < SMALL_QR:
            varying = np.flatnonzero(products.diagonal()[1:]) + 1
            partial = PartialRoot(partial.rows[:1], partial.strong[:1], varying.tolist())
        root = partial.rows
        if partial.weak and np.isfinite(loss).all():
            root = _complete(partial, table, lambda rows: read(rows)[0])
        if all(column > k for column in partial.weak):
            pivots = np.array([column - 1 for column in partial.strong if 0 < column <= k], int)
    weight, mean, root = split_means(root, shift)
    if reweigh and pivots is None:
        # The origin's row may have no weight, and then a column of zeros is left as rounding.
        rounding = RANK_TOLERANCE * np.abs(mean - shift)
        varies = squared_norms(root.T) >= weight * rounding**2
        mean, root = mean * (varies | (np.abs(mean) > rounding)), root * varies
    return Moments(float(nobs), weight, mean, root, pivots, fourth if quartic else None, loss)


def _centre_rows(z: Array) -> Array:
    """A root of ``z'z``: the ones' row, then the rows less their means."""
    norm = np.linalg.norm(z[:, 0]) or 1.0
    first = z[:, 0] @ z / norm
    root = np.empty_like(z, shape=(len(z) + 1, len(first)))
    root[0] = first
    np.multiply(z[:, :1] / -norm, first, out=root[1:])
    root[1:] += z
    return root


def _complete(partial: PartialRoot, table: Table, read: Callable[[slice], BlockMatrix]) -> Array:
    """Finish the root from the rows, by a QR of what the strong columns leave of the weak.

    Small residuals are then measured, not found by subtracting large sums of squares.
    """
    root, strong, weak = partial.rows.copy(), partial.strong, partial.weak
    triangle = root[:, strong]
    residualise = np.zeros((root.shape[1], len(weak)))
    residualise[strong] = -solve_triangle(triangle, root[:, weak])
    residualise[weak, np.arange(len(weak))] = 1.0

    def measure(rows: slice) -> tuple[Array, Array]:
        z = read(rows)
        residuals = z @ residualise
        return compress(residuals), premultiply(residuals.T, z)

    remainder, overlap = table.fold(
        measure, lambda a, b: (compress(np.vstack([a[0], b[0]])), a[1] + b[1]), width=len(weak)
    )
    # Rounding left a trace of the strong columns in the residuals.
    root[:, weak] += solve_triangle(triangle, overlap.T[strong], transposed=True)
    below = np.zeros((len(remainder), root.shape[1]))
    below[:, weak] = remainder
    return np.vstack([root, below])
