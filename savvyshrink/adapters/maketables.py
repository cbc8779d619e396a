"""Absorbed effects in maketables' tables."""

from typing import Any

import pandas as pd
from maketables import extractors

from savvyshrink.results.base import ShrinkageResults


class _Extractor(extractors.StatsmodelsExtractor):
    """Reads shrinkage results as statsmodels', but for their fixed effects."""

    def can_handle(self, model: Any) -> bool:
        return isinstance(model, ShrinkageResults)

    def coef_table(self, model: ShrinkageResults) -> pd.DataFrame:
        """With labels as text, which is all that maketables can format."""
        table, dataset = super().coef_table(model), model.model.dataset
        names = pd.Index(dataset.names, name=table.index.name)
        return table.set_axis(names) if dataset.labelled else table

    def fixef_string(self, model: ShrinkageResults) -> str | None:
        """As pyfixest spells them, so that the two share their rows."""
        absorbed = (term for term in model.model.dataset.formula_terms if term.absorbed)
        return "+".join(term.name.replace(":", "^") for term in absorbed) or None


def register() -> None:
    """Make ``ETable`` mark the effects that a fit absorbs."""
    # The first extractor that accepts a fit is used, and statsmodels' accepts ours. Both
    # register_extractor and the plug-in attributes would come after it.
    registry = extractors._EXTRACTOR_REGISTRY
    if not any(isinstance(each, _Extractor) for each in registry):
        registry.insert(0, _Extractor())
