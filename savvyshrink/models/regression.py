"""What the linear model and the GLM share: preparing a fit, and comparing methods."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Protocol, Self

from savvyshrink.errors import RankWarning, warn
from savvyshrink.estimators.recipe import Recipe
from savvyshrink.estimators.table import METHODS, Method, find_method
from savvyshrink.inference.cov_types import CovType
from savvyshrink.models.assembly import blocked_factor, rows_at_most, square_side
from savvyshrink.models.base import ShrinkageModel
from savvyshrink.models.options import make_recipe
from savvyshrink.moments.dummies import LargeFactors
from savvyshrink.progress import track
from savvyshrink.results.comparison import Comparison
from savvyshrink.results.notes import describe_collinearity
from savvyshrink.results.record import Fit
from savvyshrink.results.target import find_carried
from savvyshrink.rows.threads import blas_threads_for


@dataclass(frozen=True)
class Settings:
    """The options of `fit` that are the same for every method."""

    cov_type: str = "nonrobust"
    cov_kwds: Mapping[str, Any] | None = None
    use_t: bool | None = None


class Fitter(Protocol):
    """Fits recipes with the same settings, and finds only once what they have in common."""

    def fit(self, recipe: Recipe) -> Fit: ...


class RegressionModel(ShrinkageModel):
    """A model with a response."""

    unshrunk_method: ClassVar[Method]
    settings_class: ClassVar[type[Settings]] = Settings

    def compare(
        self,
        methods: Sequence[str] | None = None,
        *,
        keep: Any = None,
        free: Any = None,
        target: Any = None,
        restrictions: Any = None,
        standardize: bool = False,
        progress: bool = True,
        **options: Any,
    ) -> Comparison:
        """Fit several methods, sharing whatever does not depend on the method.

        Parameters
        ----------
        methods : list of str, optional
            By default the unshrunk fit and all but POET, which needs its own pass over the rows.
        keep, free, target, restrictions, standardize, progress, **options
            As for `fit`. A method's own option, such as `variant`, goes to those that take it.

        Returns
        -------
        Comparison
        """
        chosen = [self.unshrunk_method, *(m for m in METHODS if not m.linear_only)]
        if methods is not None:
            names = [methods] if isinstance(methods, str) else methods
            chosen = [find_method(name, self.unshrunk_method) for name in names]
        if not chosen:
            raise ValueError("methods is empty. Name at least one, or leave it out for all.")
        shared = options.keys() & {field.name for field in fields(self.settings_class)}
        settings = self.settings_class(**{name: options.pop(name) for name in shared})
        # An option that no method takes goes to them all, to be refused.
        taken = {name for method in chosen for name in method.options}
        aims = {"keep": keep, "free": free, "target": target, "restrictions": restrictions}
        recipes = []
        for method in chosen:
            own = {n: v for n, v in options.items() if n in method.options or n not in taken}
            recipes.append(
                make_recipe(
                    self.dataset, method, own, type(self).fit, standardize=standardize, **aims
                )
            )

        outcomes = {}
        with self._threads(), self.dataset.reading():
            model, fitter = self._fitter(settings, recipes)
            for recipe in track(recipes, "Comparing", progress):
                try:
                    record = model._carrying(fitter.fit(recipe), target)
                    outcomes[recipe.method.name] = model._results(record)
                except ValueError as error:
                    outcomes[recipe.method.name] = str(error)
        return Comparison(outcomes)

    def _fit(self, method: str, settings: Settings, options: dict[str, Any], **aims: Any) -> Any:
        """The body of `fit`. `aims` are its options that say what to shrink, and toward what."""
        chosen = find_method(method, self.unshrunk_method)
        recipe = make_recipe(self.dataset, chosen, options, type(self).fit, **aims)
        with self._threads(blocked_factor(self.dataset, recipe)), self.dataset.reading():
            model, fitter = self._fitter(settings, [recipe])
            return model._results(model._carrying(fitter.fit(recipe), aims.get("target")))

    def _fitter(self, settings: Any, recipes: Sequence[Recipe]) -> tuple[Self, Fitter]:
        """The model of the rows that these settings leave, and what fits it."""
        raise NotImplementedError

    def _carrying(self, record: Fit, target: Any) -> Fit:
        """A fit that was shrunk toward earlier results takes over the levels that only they had."""
        if record.recipe.target is None:
            return record
        return replace(record, carried=find_carried(target, self.dataset))

    def _results(self, record: Fit) -> Any:
        """Warn of whatever is wrong with a fit, and label it."""
        if record.df_resid and record.undetermined.any():
            names = self.dataset.names
            if (collinear := record.undetermined[: len(names)]).any():
                warn(describe_collinearity(collinear, names), RankWarning)
        return self.results_class(self, record)

    def _threads(self, factor: LargeFactors | None = None) -> AbstractContextManager[Any]:
        return blas_threads_for(square_side(self.dataset.width, rows_at_most(self.dataset), factor))

    def _for_clusters(self, cov_type: CovType) -> Self:
        """This model with cluster ids or periods, and without the rows that have none."""
        if cov_type.name == "cluster":
            return self.with_dataset(self.dataset.with_groups(cov_type.keywords["groups"]))
        if cov_type.name == "hac-groupsum":
            return self.with_dataset(self.dataset.with_groups(cov_type.keywords["time"], True))
        return self
