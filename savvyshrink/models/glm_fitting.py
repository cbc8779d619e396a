"""From a GLM's rows and a recipe to the record of its fit."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from savvyshrink.data import Dataset
from savvyshrink.estimators.recipe import Recipe
from savvyshrink.estimators.table import FIRTH, ML
from savvyshrink.families.family import Family, linear_predictor
from savvyshrink.inference.cov_types import CovType, sampling_covariance
from savvyshrink.inference.covariance import Covariance
from savvyshrink.inference.risk import sensitivity
from savvyshrink.irls import goodness
from savvyshrink.irls.alpha import AlphaCoupling
from savvyshrink.irls.dispersion import check_scale
from savvyshrink.irls.iteration import Iteration
from savvyshrink.irls.likelihood_ratio import likelihood_ratios, no_tests
from savvyshrink.irls.loop import Control
from savvyshrink.irls.response import summarise_response
from savvyshrink.irls.savvy import with_first_step
from savvyshrink.irls.solver import Solution, Solver
from savvyshrink.irls.steps import Steps
from savvyshrink.linalg.matrices import Array
from savvyshrink.models.assembly import assemble, blocked_factor, deferring
from savvyshrink.moments.problem import Problem
from savvyshrink.results.record import Fit, Goodness
from savvyshrink.results.standardised import expected_at_average
from savvyshrink.results.totals import column_totals
from savvyshrink.rows.table import Block

T = TypeVar("T")


@dataclass
class GLMFitter:
    """Fits recipes with the same settings, and finds only once what they have in common."""

    dataset: Dataset
    family: Family
    control: Control
    cov_type: CovType
    scale: float | str | None
    use_t: bool | None

    def __post_init__(self) -> None:
        check_scale(self.scale)
        rows, support = self.dataset.require_rows("Fitting"), self.family.support
        response = summarise_response(rows, self.family)
        if response.mean in (support.low, support.high):
            raise ValueError(
                f"{self.dataset.response!r} is {response.mean:g} in every row, which "
                f"leaves a {support.family} model nothing to fit."
            )
        self._steps = Steps(rows, self.family, response, self.dataset.formula_terms)
        self._solver = Solver(self.control, self.scale)

    def fit(self, recipe: Recipe) -> Fit:
        """Iterate, and record the result."""
        if recipe.method.linear_only:
            raise ValueError(f"{recipe.method.name} is for linear models only. Try method='QIS'.")
        if recipe.method is FIRTH and self.dataset.n_separated:
            raise ValueError(
                f"absorb= has dropped {self.dataset.n_separated} rows in levels with no events, or "
                "only events, and Firth's method needs them. Put each absorbed factor f in the "
                "formula instead, as C(f)."
            )
        steps = replace(self._steps, factor=blocked_factor(self.dataset, recipe))
        return self._record(self._solver.solve(steps, recipe))

    def _later(self, problem: Problem, work: Callable[..., T], *args: Any) -> Callable[[], T]:
        """Deferred work, whose passes share one check of the rows."""

        def read() -> T:
            with self.dataset.reading():
                return work(*args)

        return deferring(problem)(read)

    def _record(self, solution: Solution) -> Fit:
        steps, path, problem, found = (
            solution.steps,
            solution.path,
            solution.problem,
            solution.found,
        )
        recipe, chosen, later = found.recipe, solution.dispersion, partial(self._later, problem)
        if not chosen.df:
            chosen = replace(chosen, value=found.scale)
            solution = replace(solution, dispersion=chosen)
        slopes = deferring(problem)(sensitivity, found, chosen.df)
        if recipe.shrinks and path.share_of_first_step and not recipe.method.has_prior:
            slopes = deferring(problem)(with_first_step, slopes, recipe, path, chosen.df)
        fit = assemble(
            problem,
            found,
            *self._covariance(solution),
            chosen.value,
            chosen.df,
            unbounded=solution.separation.directions if solution.separation else None,
            sensitivity=slopes,
            terms=self.dataset.terms,
            goodness=later(self._goodness, solution),
            totals=later(column_totals, steps.rows, found.params, steps.family),
            unshrunk=later(self._unshrunk, solution) if recipe.shrinks else None,
            iteration=self._iteration(solution),
            errors_from_unshrunk=recipe.method.has_prior,
        )
        fit = replace(fit, at_average=later(expected_at_average, self.dataset, fit, steps.family))
        if not steps.observed:
            return fit
        return replace(fit, covariance=self._with_alpha_unknown(fit.covariance, solution))

    def _with_alpha_unknown(self, covariance: Covariance, solution: Solution) -> Covariance:
        """ML's covariance, from that at a known alpha."""
        coupling, problem = AlphaCoupling.at(solution.steps, solution.path.end), solution.problem
        if not self.cov_type.is_robust:
            return replace(covariance, shift=solution.dispersion.value**0.5 * coupling.shift)
        # These scores are dense and have no leverages. In large samples alpha's part vanishes.
        if problem.factor or self.cov_type.name in ("HC2", "HC3") or problem.df_resid <= 1:
            return covariance

        def unit_residuals(block: Block) -> Block:
            return replace(block, y=block.x @ problem.b + 1, weights=None)

        counted = replace(problem, df_resid=problem.df_resid - 1)
        joint, _ = sampling_covariance(counted, self.cov_type, 1.0, coupling.rows, unit_residuals)
        return replace(covariance, meat=joint.meat)

    def _unshrunk(self, shrunk: Solution) -> Fit:
        return self._record(self._solver.unshrunk(shrunk.steps, beside=shrunk))

    def _iteration(self, solution: Solution) -> Iteration:
        path, separation, family = solution.path, solution.separation, solution.steps.family
        iteration = Iteration(
            stop_reason=path.stop_reason,
            deviances=(*path.deviances[:-1], solution.deviance),
            step_lengths=path.step_lengths,
            separating=separation.names(self.dataset.names, path.end.problem) if separation else (),
            dispersion=solution.dispersion.source,
            alpha=family.alpha if family.estimates_alpha else None,
        )
        if separation is None or solution.found.recipe.method is not ML:
            return iteration
        given, problem = (separation.columns, self.dataset.terms), path.end.problem
        later = partial(self._later, problem)
        tests = (
            later(likelihood_ratios, solution.steps, path.end, *given, solution.dispersion.value)
            if self._trusts_likelihood
            else later(no_tests, *given)
        )
        has_tests = problem.df_resid > 0 or problem.gram.identified.any()
        return replace(
            iteration, separated=separation.columns, likelihood_ratios=tests if has_tests else None
        )

    @property
    def _trusts_likelihood(self) -> bool:
        """Whether `cov_type` leaves it standing. Independent 0/1 rows can have no other."""
        response = self._steps.response
        is_bernoulli = response.is_binary and response.weight == response.nobs
        return not self.cov_type.is_robust or (self.cov_type.name.startswith("HC") and is_bernoulli)

    def _covariance(self, solution: Solution) -> tuple[Covariance, CovType]:
        steps, problem, params = solution.steps, solution.path.end.problem, solution.path.end.params
        family, working = (
            steps.family,
            replace(steps.plain, observed=steps.observed).working(params),
        )
        if not solution.found.recipe.shrinks:
            problem = solution.problem

        def ratio(block: Block) -> Array:
            return family.curvature_ratio(block.y, family.mean(linear_predictor(block, params)))

        covariance, cov_type = sampling_covariance(
            problem,
            self.cov_type,
            solution.dispersion.value,
            steps.rows,
            lambda block: working(block)[0],
            None if family.is_canonical or steps.observed else ratio,
            scale_is_known=solution.dispersion.is_known,
        )
        if solution.dispersion.source == "estimated" and not cov_type.is_robust:
            cov_type = replace(cov_type, use_t=self.use_t is not False, df=solution.dispersion.df)
        return covariance, cov_type

    def _goodness(self, solution: Solution) -> Goodness:
        # A count's or a proportion's likelihood has no dispersion, unless the user gives it one.
        is_own = self.scale is None and self.family.has_unit_dispersion
        scale = 1.0 if is_own else solution.dispersion.value
        steps, params = solution.steps, solution.found.params
        return Goodness(**goodness.measure(steps, params, solution.deviance, scale))
