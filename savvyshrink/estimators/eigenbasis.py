"""A symmetric eigendecomposition whose eigenvectors are multiplied out only when many are used."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg
from scipy.linalg import lapack

from savvyshrink.moments.matrices import Array

# Eigenvalues under this share of the largest are rounding, and may have come out negative.
EIGENVALUE_FLOOR = 1e-15
# LAPACK's workspace for each column, which is enough for its blocked algorithms.
BLOCK = 64


@dataclass(frozen=True)
class Eigenbasis:
    """The eigenvectors ``Q = HW``: reflections H give a tridiagonal matrix with eigenvectors W.

    Forming Q is a third of the whole cost, and a fit only ever applies it to single vectors.
    """

    values: Array
    reflections: Array
    factors: Array
    inner: Array

    def into(self, v: Array) -> Array:
        """``Q'v``, the components of each column of v."""
        return self.inner.T @ self._reflect(v, "T") if v.shape[1] == 1 else self._vectors.T @ v

    def out_of(self, z: Array) -> Array:
        """``Qz``, the vectors that have these components."""
        return self._reflect(self.inner @ z, "N") if z.shape[1] == 1 else self._vectors @ z

    @cached_property
    def _vectors(self) -> Array:
        return self._reflect(self.inner, "N")

    def _reflect(self, v: Array, transpose: str) -> Array:
        if len(v) == 1:
            return v
        # One column goes fastest unblocked, which a small workspace asks for.
        workspace = 1 if v.shape[1] == 1 else BLOCK * (v.shape[1] + 2 * BLOCK)
        rest = lapack.dormqr("L", transpose, self.reflections, self.factors, v[1:], workspace)[0]
        return np.vstack([v[:1], rest])


def diagonalise(matrix: Array) -> Eigenbasis:
    """Decompose a positive definite matrix, which is overwritten."""
    packed, diagonal, beside, factors, _ = lapack.dsytrd(
        matrix.T, lower=True, lwork=BLOCK * len(matrix), overwrite_a=True
    )
    values, inner = linalg.eigh_tridiagonal(diagonal, beside, check_finite=False)
    values = np.maximum(values, EIGENVALUE_FLOOR * values[-1])
    return Eigenbasis(values, np.asfortranarray(packed[1:, :-1]), factors, inner)
