"""A block of design rows, dense or split, and the products that are taken of it."""

from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import iadd
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Array: TypeAlias = NDArray[Any]
# A matrix that is held sparse when that is the smaller.
Operand: TypeAlias = Array | sparse.csr_array

# Up to this many vectors are quicker multiplied by a sparse matrix one at a time.
FEW_ROWS = 8
# A wide matrix is scaled this many columns at a time, so that the copy stays in cache.
STRIP_COLUMNS = 1024


@dataclass(frozen=True)
class Patterns:
    """Distinct rows of dummies: pattern c holds ``values[c, j]`` in column ``columns[c, j]``.

    A reference level is a zero, in any of that factor's columns.
    """

    columns: Array
    values: Array
    width: int

    @cached_property
    def matrix(self) -> sparse.csr_array:
        count, q = self.columns.shape
        starts = np.arange(0, count * q + 1, q, dtype=self.columns.dtype)
        entries = self.values.ravel(), self.columns.ravel(), starts
        return sparse.csr_array(entries, (count, self.width))

    @cached_property
    def transposed(self) -> sparse.csc_array:
        return self.matrix.T

    @cached_property
    def padded(self) -> "Patterns":
        """With an empty column added at each end."""
        return Patterns(self.columns + 1, self.values, self.width + 2)

    def cross_products(self, weights: Array) -> Array:
        """The weighted sum of the patterns' outer products."""
        k, columns, values = self.width, self.columns.T.astype(np.intp), self.values.T
        cells = columns[:, None] * k + columns
        products = (values * weights)[:, None] * values
        return np.bincount(cells.ravel(), products.ravel(), minlength=k * k).reshape(k, k)


@dataclass(frozen=True)
class Split:
    """Rows whose dummies are held as patterns, so that zeros and repeats cost nothing.

    Attributes
    ----------
    dense : ndarray, (n, p)
        The ordinary columns.
    dense_columns : ndarray of int, (p,)
        Where they stand among all the columns.
    patterns : Patterns
    codes, scales : ndarray, (n,)
        Row i's dummies are pattern ``codes[i]``, times ``scales[i]``.
    """

    dense: Array
    dense_columns: Array
    patterns: Patterns
    codes: Array
    scales: Array

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.dense), self.patterns.width

    @property
    def members(self) -> sparse.csc_array:
        """For each pattern, the scales of the rows that have it."""
        n = len(self.codes)
        entries = self.scales, self.codes, np.arange(n + 1, dtype=self.codes.dtype)
        return sparse.csc_array(entries, (len(self.patterns.columns), n))

    @cached_property
    def is_row_by_row(self) -> bool:
        """Whether each row has a pattern of its own, in order."""
        count = len(self.patterns.columns)
        return count == len(self.codes) and bool((self.codes[1:] > self.codes[:-1]).all())

    def row_by_row(self) -> tuple[Array, Array]:
        """The columns and values of each row's dummies, both (n, q)."""
        columns, values = self.patterns.columns, self.patterns.values
        if not self.is_row_by_row:
            columns, values = columns.take(self.codes, axis=0), values.take(self.codes, axis=0)
        return columns, values * self.scales[:, None]

    def __getitem__(self, rows: slice) -> "Split":
        return replace(
            self, dense=self.dense[rows], codes=self.codes[rows], scales=self.scales[rows]
        )

    def __matmul__(self, other: Array) -> Array:
        return self.dense @ other[self.dense_columns] + self.dummies_times(other)

    def dummies_times(self, other: Array) -> Array:
        """The part of ``self @ other`` that comes from the dummies."""
        patterns = self.patterns.matrix
        if self.is_row_by_row:
            return scale_rows(self.scales, patterns @ other)
        if other.ndim > 1 and len(self.codes) < patterns.shape[0]:
            return self.members.T @ patterns @ other  # Fewer rows than patterns.
        return ((patterns @ other).take(self.codes, axis=0).T * self.scales).T


BlockMatrix: TypeAlias = Array | Split


def to_dense(x: BlockMatrix, count: int | None = None) -> Array:
    """Write out every column, or the first `count`."""
    return to_sparse(x)[:, :count].toarray() if isinstance(x, Split) else x[:, :count]


def to_sparse(x: BlockMatrix | Operand) -> sparse.csr_array:
    """Every column, in one sparse matrix."""
    if not isinstance(x, Split):
        return sparse.csr_array(x)
    (n, p), width = x.dense.shape, x.dense.shape[1] + x.patterns.columns.shape[1]
    columns, values = np.empty((n, width), dtype=np.int32), np.empty((n, width))
    columns[:, :p], values[:, :p] = x.dense_columns, x.dense
    columns[:, p:], values[:, p:] = x.row_by_row()
    starts = np.arange(0, n * width + 1, width, dtype=np.int32 if n * width < 2**31 else np.int64)
    return sparse.csr_array((values.ravel(), columns.ravel(), starts), x.shape)


def as_array(matrix: Operand) -> Array:
    """A product that may have come out sparse."""
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def scale_rows(factors: Array, matrix: Any) -> Any:
    """``diag(factors) @ matrix``, for a vector or a matrix, dense or sparse."""
    if sparse.issparse(matrix):
        return sparse.diags_array(factors.astype(float, copy=False)) @ matrix
    return (factors * matrix.T).T


def row_products(left: Operand, right: Operand) -> Array:
    """The inner product of each row of one with the same row of the other."""
    if isinstance(left, np.ndarray) and isinstance(right, np.ndarray):
        return np.einsum("ij,ij->i", left, right)
    return (left * right).sum(axis=1)


def strips(matrix: Array) -> list[slice]:
    """Runs of columns that cover the matrix. One that is not wide has a single run."""
    width = max(STRIP_COLUMNS, len(matrix))
    return [slice(at, at + width) for at in range(0, max(matrix.shape[1], 1), width)]


def weighted_kernel(matrix: Array, weights: Array) -> Array:
    """``matrix diag(weights) matrix'``, for weights that are not negative."""
    scaled = (matrix[:, strip] * np.sqrt(weights[strip]) for strip in strips(matrix))
    return reduce(iadd, (part @ part.T for part in scaled))


def compress(root: Array) -> Array:
    """A root of the same cross-products, with no more rows than columns."""
    return np.asarray(np.linalg.qr(root, mode="r")) if root.shape[0] > root.shape[1] else root


def premultiply(left: Array | sparse.sparray, x: BlockMatrix) -> Array:
    """``left @ x``."""
    if not isinstance(x, Split):
        return left @ x
    if isinstance(left, np.ndarray) and len(left) <= FEW_ROWS and x.is_row_by_row:
        product = np.array([x.patterns.transposed @ (row * x.scales) for row in left])
        product = product.reshape(len(left), x.shape[1])
    else:
        product = as_array((x.patterns.transposed @ (x.members @ left.T)).T)
    product[:, x.dense_columns] = left @ x.dense
    return product


def cross_products(x: BlockMatrix) -> Array:
    """``x'x``."""
    if not isinstance(x, Split):
        return x.T @ x
    totals = x.scales**2
    if not x.is_row_by_row:
        totals = np.bincount(x.codes, totals, minlength=len(x.patterns.columns))
    product = x.patterns.cross_products(totals)
    strip = premultiply(x.dense.T, x)
    product[x.dense_columns] = strip
    product[:, x.dense_columns] = strip.T
    return product


def squared_columns(x: BlockMatrix) -> Array:
    """The diagonal of ``x'x``."""
    if not isinstance(x, Split):
        return squared_norms(x.T)
    columns, values = x.row_by_row()
    squares = np.bincount(columns.ravel(), values.ravel() ** 2, x.shape[1])
    squares[x.dense_columns] = squared_norms(x.dense.T)
    return squares


def squared_norms(x: BlockMatrix) -> Array:
    """``‖x_i‖²`` for each row."""
    if isinstance(x, Split):
        return squared_norms(x.dense) + squared_norms(x.patterns.values)[x.codes] * x.scales**2
    return np.einsum("ij,ij->i", x, x)
