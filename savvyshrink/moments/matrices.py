"""A block of design rows, dense or split, and the products that are taken of it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Array: TypeAlias = NDArray[Any]


@dataclass(frozen=True)
class Split:
    """Rows whose many dummy columns are held by position, so that zeros cost nothing.

    Attributes
    ----------
    dense : ndarray, (n, p)
        The ordinary columns.
    dense_columns : ndarray of int, (p,)
        Where they stand among all the columns.
    columns, values : ndarray, (n, q)
        Row i holds ``values[i, j]`` in column ``columns[i, j]``. A row at a reference level
        holds a zero, in any of that factor's columns.
    width : int
        The number of columns in all.
    """

    dense: Array
    dense_columns: Array
    columns: Array
    values: Array
    width: int

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.dense), self.width

    @cached_property
    def dummies(self) -> sparse.csr_array:
        n, q = self.columns.shape
        starts = np.arange(0, n * q + 1, q, dtype=self.columns.dtype)
        return sparse.csr_array((self.values.ravel(), self.columns.ravel(), starts), self.shape)

    def __getitem__(self, rows: slice) -> "Split":
        return replace(
            self, dense=self.dense[rows], columns=self.columns[rows], values=self.values[rows]
        )

    def __matmul__(self, other: Array) -> Array:
        return self.dense @ other[self.dense_columns] + self.dummies @ other


BlockMatrix: TypeAlias = Array | Split


def to_dense(x: BlockMatrix) -> Array:
    """Write out every column."""
    if not isinstance(x, Split):
        return x
    full = x.dummies.toarray()
    full[:, x.dense_columns] = x.dense
    return full


def premultiply(left: Array | sparse.sparray, x: BlockMatrix) -> Array:
    """``left @ x``."""
    if not isinstance(x, Split):
        return left @ x
    product = left @ x.dummies
    product = product.toarray() if sparse.issparse(product) else product
    product[:, x.dense_columns] = left @ x.dense
    return product


def cross_products(x: BlockMatrix) -> Array:
    """``x'x``."""
    if not isinstance(x, Split):
        return x.T @ x
    product = (x.dummies.T @ x.dummies).toarray()
    strip = premultiply(x.dense.T, x)
    product[x.dense_columns] = strip
    product[:, x.dense_columns] = strip.T
    return product


def squared_norms(x: BlockMatrix) -> Array:
    """``‖x_i‖²`` for each row."""
    if isinstance(x, Split):
        return squared_norms(x.dense) + squared_norms(x.values)
    return np.einsum("ij,ij->i", x, x)


def quadratic_form(outer: Array, inner: Array | float = 1.0) -> Callable[[BlockMatrix], Array]:
    """The function that gives ``x_i' outer inner outer' x_i`` for each row of a block."""

    @cache
    def whole() -> Array:
        return np.dot(outer, inner) @ outer.T

    def evaluate(x: BlockMatrix) -> Array:
        if not isinstance(x, Split):
            # Going through `outer` keeps the digits that the whole matrix would cancel.
            half = x @ outer
            return np.einsum("ij,ij->i", np.dot(half, inner), half)
        strip = whole()[:, x.dense_columns]
        pairs = whole()[x.columns[:, :, None], x.columns[:, None, :]]
        with_dense = np.einsum("ij,ij->i", x @ strip + x.dummies @ strip, x.dense)
        return with_dense + np.einsum("ia,iab,ib->i", x.values, pairs, x.values)

    return evaluate
