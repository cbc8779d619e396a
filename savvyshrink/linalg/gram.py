"""The cross-product matrix Σ = X'X, held as a triangular root."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg, sparse
from scipy.linalg import lapack

from savvyshrink.linalg.cholesky import solve_triangle
from savvyshrink.linalg.low_rank import DiagonalPlusLowRank
from savvyshrink.linalg.matrices import Array, squared_norms
from savvyshrink.linalg.spectrum import Spectrum, diagonalise, spectrum_of_root

# Σ's own eigenvalues have nine good digits down to this fraction of the largest.
EIGENVALUE_FLOOR = 1e-7
# A column takes part in a dependency if it carries this share of it.
ALIAS_FLOOR = 1e-7
# With this many columns for each row, it pays to work on the rows' side, if its smallest singular
# value is at least this share of its largest.
WIDE, WELL_CONDITIONED = 4, 1e-3


@dataclass(frozen=True, eq=False)
class Gram:
    """The dense `Factorisation`, which also has a spectrum.

    Attributes
    ----------
    root : ndarray, (rank, k)
        ``root'root = Σ``.
    order : ndarray of int, (k,)
        ``root[:, order]`` is upper triangular, with no zero on its diagonal.
    noise : ndarray, (k,)
        For each column, the norm below which what is left of it is only rounding.
    """

    root: Array
    order: Array
    noise: Array

    @property
    def rank(self) -> int:
        return self.root.shape[0]

    @property
    def size(self) -> int:
        return self.root.shape[1]

    @property
    def full_rank(self) -> bool:
        return self.rank == self.size

    @cached_property
    def triangle(self) -> Array:
        return self.root[:, self.order[: self.rank]]

    @cached_property
    def matrix(self) -> Array:
        return self.root.T @ self.root

    @cached_property
    def diagonal(self) -> Array:
        return squared_norms(self.root.T)

    @cached_property
    def inverse_root(self) -> Array:
        """F, (k, rank), with ``FF' = Σ⁻¹`` and ``root F = I``."""
        inverse = np.zeros((self.size, self.rank))
        if self.full_rank and self.rank:
            inverse[self.order] = lapack.dtrtri(self.triangle)[0]
        elif self._row_inverse is not None:
            return self.root.T @ self._row_inverse
        elif self.rank:
            # Householder reflections respect small rows only if the large ones come first.
            by_size = np.argsort(-self.diagonal, kind="stable")
            basis, triangle, pivots = linalg.qr(
                self.root.T[by_size], mode="economic", pivoting=True
            )
            inverse[np.ix_(by_size, pivots)] = solve_triangle(triangle, basis.T).T
        return inverse

    @cached_property
    def row_products(self) -> Array:
        """``root root'``, which has the same nonzero eigenvalues as Σ."""
        return self.root @ self.root.T

    @cached_property
    def _row_inverse(self) -> Array | None:
        """The inverse of that, if Σ is wide and it keeps ten digits. It spares a long QR."""
        if not 0 < WIDE * self.rank < self.size:
            return None
        units = np.sqrt(self.row_products.diagonal())
        values, vectors = np.linalg.eigh(self.row_products / units / units[:, None])
        half = vectors / units[:, None]
        return half / values @ half.T if values[0] > WELL_CONDITIONED**2 * values[-1] else None

    @cached_property
    def inverse(self) -> DiagonalPlusLowRank:
        return DiagonalPlusLowRank(np.zeros(self.size), self.inverse_root, 1.0)

    @cached_property
    def inverse_diagonal(self) -> Array:
        return squared_norms(self.inverse_root)

    @cached_property
    def spectrum(self) -> Spectrum:
        if self.size <= 2 * self.rank:
            found = diagonalise(self.matrix, self.rank)
        else:
            # The rows' side is smaller, and has the same nonzero eigenvalues.
            dual = diagonalise(self.row_products, self.rank)
            lengths = np.sqrt(np.maximum(dual.values, EIGENVALUE_FLOOR * dual.values[0]))
            found = Spectrum(dual.values, self.root.T @ (dual.vectors / lengths))
        if found.values[-1] > EIGENVALUE_FLOOR * found.values[0]:
            return found
        return spectrum_of_root(self.root)

    @cached_property
    def aliases(self) -> Array:
        """The columns ``order[rank:]`` as combinations of the columns ``order[:rank]``."""
        return self._as_combinations(self.order[self.rank :])

    def _as_combinations(self, aliased: Array) -> Array:
        basic = self.order[: self.rank]
        weights = solve_triangle(self.triangle, self.root[:, aliased])
        # Compare spreads, in which a constant column counts with its value.
        spread = np.sqrt(squared_norms(self.root[1:].T))
        spread = np.where(spread > self.noise, spread, np.sqrt(self.diagonal))
        floor = np.maximum(ALIAS_FLOOR * spread, self.noise)[aliased]
        return np.where(np.abs(weights) * spread[basic, None] > floor, weights, 0.0)

    @cached_property
    def null_space(self) -> sparse.csr_array:
        minus_one = -sparse.eye_array(self.size - self.rank)
        stacked = sparse.vstack([sparse.csr_array(self.aliases), minus_one], format="csr")
        return stacked[np.argsort(self.order)]

    @cached_property
    def identified(self) -> Array:
        """Whether the data determine each coefficient."""
        mask = np.full(self.size, self.full_rank)
        if self.full_rank:
            return mask
        # In a wide design, the first few aliased columns usually involve all the others.
        if not self._as_combinations(self.order[self.rank :][:8]).any(axis=1).all():
            mask[self.order[: self.rank]] = ~self.aliases.any(axis=1)
        return mask

    def dot(self, v: Array) -> Array:
        """``Σ v``."""
        return self.root.T @ (self.root @ v)

    column_sums = dot

    def solve(self, v: Array) -> Array:
        """``Σ⁻¹ v``."""
        return self.inverse_root @ (self.inverse_root.T @ v)

    def whiten(self, v: Array) -> Array:
        """``root v``."""
        return self.root @ v

    def squared_norm(self, v: Array) -> float:
        """``v'Σv``."""
        effects = self.root @ v
        return float(effects @ effects)

    def least_squares(self, effects: Array) -> Array:
        """The shortest v with ``root v = effects``."""
        if self.full_rank:
            return self.back_substitute(effects)
        if self._row_inverse is None:
            return self.inverse_root @ effects
        return self.root.T @ (self._row_inverse @ effects)

    def back_substitute(self, effects: Array) -> Array:
        """The v with ``root v = effects`` that is zero in the aliased columns."""
        solution = np.zeros((self.size, *effects.shape[1:]))
        solution[self.order[: self.rank]] = solve_triangle(self.triangle, effects)
        return solution

    def forward_substitute(self, v: Array) -> Array:
        """The transpose of `back_substitute`."""
        return solve_triangle(self.triangle, v[self.order[: self.rank]], transposed=True)

    def project(self, v: Array) -> Array:
        """The part of v in the identified subspace."""
        return v if self.full_rank else self.least_squares(self.root @ v)

    def select(self, columns: Array) -> "Gram":
        """Σ of these columns alone."""
        return gram_of(self.root[:, columns], self.noise[columns])

    def partial_out(self, columns: Array) -> tuple["Gram", Callable[[Array], Array]]:
        """Σ of what `columns` leave of the others, and the map that refits `columns` to them."""
        others = np.delete(np.arange(self.size), columns)
        count, noise = len(columns), self.noise[others]
        if count > 1 and not self.full_rank:
            # What rounding leaves of an aliased column grows with the columns that explain it.
            lengths = np.sqrt(squared_norms(self.root[1:].T)) * ~self.identified
            noise = np.maximum(noise, ALIAS_FLOOR * lengths[others])
        if count <= self.rank and np.array_equal(np.sort(self.order[:count]), columns):
            # The rest of a triangular root already has its first columns partialled out.
            order = np.searchsorted(others, self.order[count:])
            rest, aliased = self.root[count:, others], order[self.rank - count :]
            if count > 1:
                rest[:, aliased] *= np.sqrt(squared_norms(rest[:, aliased].T)) > noise[aliased]
            reduced = Gram(rest, order, noise)
            pivots = self.order[:count]
            regression = solve_triangle(self.root[:count, pivots], self.root[:count, others])
            regression = regression[np.argsort(pivots)]
        elif count > len(others) > 0 and self.identified[others].all():
            # The inverse's block for a few columns costs only substitutions.
            picks = np.equal.outer(np.arange(self.size), others[::-1]).astype(float)
            basis, triangle = np.linalg.qr(self.forward_substitute(picks))
            root = solve_triangle(triangle, np.eye(len(others))).T[:, ::-1]
            reduced = Gram(root[::-1], np.arange(len(others)), noise)
            regression = -self.back_substitute(basis @ root)[columns]
        else:
            fitted, explained, rest = factorise(
                self.root[:, columns], self.noise[columns], self.root[:, others]
            )
            reduced = gram_of(rest, noise)
            regression = fitted.least_squares(explained)
        return reduced, lambda change: -(regression @ change)

    def ridge_solver(self, alpha: float) -> Callable[[Array], Array]:
        """The map ``v → (Σ + αI)⁻¹ v``, for v in the identified subspace."""
        if not self.full_rank:
            spectrum = self.spectrum
            return lambda v: spectrum.out_of(spectrum.into(v) / (spectrum.values + alpha)[:, None])
        triangle = add_rows(self.triangle, np.sqrt(alpha) * np.eye(self.size), self.size)

        def solve(v: Array) -> Array:
            solution = np.empty(v.shape)
            solution[self.order] = lapack.dpotrs(triangle, v[self.order])[0]
            return solution

        return solve

    def scaled(self, units: Array) -> "Gram":
        """Σ of the columns divided by `units`."""
        return replace(self, root=self.root / units, noise=self.noise / units)


def add_rows(triangle: Array, rows: Array, triangular_rows: int = 0) -> Array:
    """The triangular root of `triangle` stacked on `rows`, the last of which may be triangular."""
    return lapack.dtpqrt(triangular_rows, min(len(triangle), 32), triangle, rows)[0]


def factorise(columns: Array, noise: Array, others: Array) -> tuple[Gram, Array, Array]:
    """Find the rank of `columns` by pivoted QR, and carry `others` through the same rotation.

    Returns
    -------
    gram : Gram
    explained, unexplained : ndarray
        The rotated `others`, split into the rows in the span of `columns` and the rest.
    """
    # What is only rounding must not be scaled up later into a column.
    is_real = np.sqrt(squared_norms(columns.T)) > noise
    columns = columns if is_real.all() else columns * is_real
    if WIDE * len(columns) < len(noise) and (found := _pivot_among_few(columns, noise, others)):
        return found
    if others.size:
        basis, triangle, order = linalg.qr(columns / noise, pivoting=True)
        others = basis.T @ others
    else:
        triangle, order = linalg.qr(columns / noise, mode="r", pivoting=True)
    rank = int(np.count_nonzero(np.abs(triangle.diagonal()) > 1))
    root = triangle[:rank, np.argsort(order)] * noise
    return Gram(root, order, noise), others[:rank], others[rank:]


def gram_of(columns: Array, noise: Array) -> Gram:
    """Σ of `columns`, at their true rank."""
    return factorise(columns, noise, columns[:, :0])[0]


def _pivot_among_few(
    columns: Array, noise: Array, others: Array
) -> tuple[Gram, Array, Array] | None:
    """The same for a wide matrix, if a sample of its columns spans it well."""
    if not len(columns):
        return None
    sample = np.linspace(0, len(noise) - 1, 2 * len(columns)).astype(int)
    basis, triangle, order = linalg.qr(columns[:, sample] / noise[sample], pivoting=True)
    pivots = np.abs(triangle.diagonal())
    rank = int(np.count_nonzero(pivots > 1))
    if not rank or pivots[rank - 1] < WELL_CONDITIONED * pivots[0]:
        return None
    rotated, others, basic = basis.T @ columns, basis.T @ others, sample[order[:rank]]
    if (squared_norms(rotated[rank:].T) > noise**2).any():
        return None
    rotated[:, basic] = triangle[:, :rank] * noise[basic]
    order = np.concatenate([basic, np.delete(np.arange(len(noise)), basic)])
    return Gram(rotated[:rank], order, noise), others[:rank], others[rank:]
