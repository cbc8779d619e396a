"""What can be asked of the cross-product matrix Σ = X'X, however it is factorised."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

from scipy import sparse

from savvyshrink.linalg.low_rank import DiagonalPlusLowRank
from savvyshrink.linalg.matrices import Array, Operand

if TYPE_CHECKING:
    from savvyshrink.linalg.gram import Gram


class Factorisation(Protocol):
    """``Σ = R'R``. Each verb is a linear map of a vector, or of each column of a matrix."""

    @property
    def size(self) -> int:
        """k, the number of columns."""

    @property
    def rank(self) -> int: ...

    @property
    def full_rank(self) -> bool: ...

    @property
    def root(self) -> Operand:
        """R, (rank, k). `whiten` multiplies by it without writing it out."""

    @property
    def null_space(self) -> sparse.csr_array:
        """(k, k − rank): the combinations of the columns that are zero in every row."""

    @property
    def identified(self) -> Array:
        """Whether the data determine each coefficient."""

    @property
    def diagonal(self) -> Array: ...

    @property
    def inverse(self) -> DiagonalPlusLowRank:
        """A generalised inverse, which is Σ⁻¹ for whatever the data determine."""

    @property
    def inverse_diagonal(self) -> Array: ...

    def dot(self, v: Array) -> Array:
        """``Σ v``."""

    def column_sums(self, constant: Array) -> Array:
        """``Σ constant``, for coefficients that give a column of ones."""

    def solve(self, v: Array) -> Array:
        """``Σ⁻¹ v``, on the identified subspace."""

    def whiten(self, v: Array) -> Array:
        """``R v``, which is as long as the fitted values ``X v``."""

    def squared_norm(self, v: Array) -> float:
        """``v'Σv``, of one vector."""

    def least_squares(self, effects: Array) -> Array:
        """The shortest v with ``R v = effects``."""

    def project(self, v: Array) -> Array:
        """The part of v in the identified subspace."""

    def select(self, columns: Array) -> "Factorisation":
        """Σ of these columns alone, which are in order."""

    def partial_out(self, columns: Array) -> "tuple[Gram, Callable[[Array], Array]]":
        """Σ of what `columns` leave of the other columns, which keep their order.

        The map goes from a change in the others' coefficients to the change that refits `columns`.
        """
