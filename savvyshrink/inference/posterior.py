"""The posterior covariance, with any `cov_type`."""

from dataclasses import dataclass, field, fields

import numpy as np
from scipy import sparse

from savvyshrink.estimators.apply import Estimate
from savvyshrink.estimators.auto.guard import LEAST_DF
from savvyshrink.inference.blind import iterated
from savvyshrink.inference.covariance import Covariance
from savvyshrink.inference.meat import Meat
from savvyshrink.inference.scores import condense
from savvyshrink.linalg.gram import Gram
from savvyshrink.linalg.matrices import Array, BlockMatrix, Operand


def posterior_covariance(found: Estimate, sampling: Covariance, scale: float) -> Covariance:
    """``s²Π + Π(Ω − s²Σ)Π + spread spread'``: the estimate's error, averaged over its prior.

    The estimate is ΠΣb, and Ω is the meat of `sampling`, or s²Σ if it has none.
    """
    belief, problem, gram = found.belief(), found.problem, sampling.gram
    meat = sampling.filled(problem.n_shown if problem.is_iterated else gram.size).meat
    assert belief
    if problem.df_resid < LEAST_DF:
        scale = found.shrinker.scale or scale  # So few residuals say less of σ² than the fit does.
    if meat:
        assumed = -scale * np.eye(gram.rank) if isinstance(gram, Gram) else -scale
        meat = condense([*meat, Meat(gram.root, assumed)], problem)
    # A prior settles every dependency but those among columns that have none.
    has_prior = ~np.isnan(belief.prior_variances)
    if not gram.full_rank:
        # The default gives none to a number that is zero in every row.
        has_prior &= belief.inverse.main_diagonal() > 0
    null = gram.null_space
    return Covariance(
        gram,
        scale,
        meat,
        bread=belief.inverse,
        shift=belief.spread,
        blind=iterated(problem),
        unidentified=null[:, np.flatnonzero(has_prior @ abs(null) == 0)],
        exists=bool(np.isfinite(scale)),
    )


@dataclass(frozen=True, eq=False)
class WithPosterior(Covariance):
    """``V + dd'`` for whatever the data bound, and the posterior covariance for the rest."""

    posterior: Covariance = field(kw_only=True)

    @classmethod
    def of(cls, own: Covariance, posterior: Covariance) -> "WithPosterior":
        return cls(*(getattr(own, each.name) for each in fields(own)), posterior=posterior)

    def diagonal(self, count: int | None = None) -> Array:
        own = super().diagonal(count)
        is_bounded = self.determined(sparse.eye_array(len(own), self.gram.size, format="csr"))
        return np.where(is_bounded, own, self.posterior.diagonal(count))

    def matrix(self, contrasts: Operand | None = None) -> Array:
        rows = sparse.eye_array(self.gram.size, format="csr") if contrasts is None else contrasts
        is_bounded = self.determined(rows)
        own, other = super().matrix(rows), self.posterior.matrix(rows)
        return np.where(np.outer(is_bounded, is_bounded), own, other)

    def variances(self, rows: BlockMatrix | Operand) -> Array:
        own, other = super().variances(rows), self.posterior.variances(rows)
        return np.where(self.determined(rows), own, other)
