"""The stored form of a fit's record, with every deferred part worked out."""

from savvyshrink.estimators.recipe import Recipe
from savvyshrink.estimators.table import FIRTH, METHODS, ML, OLS
from savvyshrink.inference.cov_types import CovType
from savvyshrink.inference.covariance import Covariance
from savvyshrink.inference.meat import Meat
from savvyshrink.inference.risk import Jacobian, Risk, Risks
from savvyshrink.irls.iteration import Iteration, LikelihoodRatios
from savvyshrink.linalg.blocked import BlockedGram
from savvyshrink.linalg.gram import Gram
from savvyshrink.linalg.low_rank import DiagonalPlusLowRank
from savvyshrink.results.record import Carried, Fit, Goodness
from savvyshrink.storage.codecs import (
    MATRIX,
    PLAIN,
    VALUE,
    Codec,
    deferred,
    listed,
    named,
    one_of,
    record,
)
from savvyshrink.storage.data_schema import LEVELS

METHOD_BY_NAME = {method.name: method for method in (OLS, ML, FIRTH, *METHODS)}

RECIPE = record(
    Recipe,
    method=("method", Codec(lambda method: method.name, METHOD_BY_NAME.__getitem__)),
    options=("options", named(VALUE)),
    keep=("keep", listed()),
    free=("free", listed()),
    target="target",
    restrictions=("restrictions", listed()),
    standardize="standardize",
)

DENSE = record(Gram, root="root", order="order", noise="noise")
BLOCKED = record(
    BlockedGram,
    levels="levels",
    totals="totals",
    others="others",
    means=("means", MATRIX),
    schur=("schur", DENSE),
)
FACTORISATION = one_of({"dense": (Gram, DENSE), "blocked": (BlockedGram, BLOCKED)})
MEAT = record(Meat, scores=("scores", MATRIX), kernel=("kernel", MATRIX))
BREAD = record(
    DiagonalPlusLowRank, diagonal="diagonal", outer=("outer", MATRIX), inner=("inner", MATRIX)
)
COVARIANCE = record(
    Covariance,
    gram=("gram", FACTORISATION),
    scale="scale",
    meat=("meat", listed(MEAT)),
    bread=("bread", BREAD),
    shift="shift",
    unbounded=("unbounded", MATRIX),
    adds_unbounded="adds_unbounded",
    blind=("blind", MATRIX),
    unidentified=("unidentified", MATRIX),
    stand_in="stand_in",
    exists="exists",
)
COV_TYPE = record(
    CovType, name="name", use_t="use_t", df="df", n_groups=("n_groups", listed()), maxlags="maxlags"
)

RISK = record(Risk, sure="sure", plugin="plugin", baseline="baseline")
RISKS = record(Risks, edf="edf", coef=("coef", RISK), prediction=("prediction", RISK))
JACOBIAN = record(Jacobian, whole="whole", held="held")
GOODNESS = record(
    Goodness,
    deviance="deviance",
    null_deviance="null_deviance",
    llf="llf",
    llnull="llnull",
    pearson_chi2="pearson_chi2",
)
LIKELIHOOD_RATIOS = record(
    LikelihoodRatios, statistics="statistics", terms=("terms", named(listed()))
)
ITERATION = record(
    Iteration,
    stop_reason="stop_reason",
    deviances=("deviances", listed()),
    step_lengths=("step_lengths", listed()),
    separating=("separating", listed()),
    dispersion="dispersion",
    separated="separated",
    alpha="alpha",
    likelihood_ratios=("likelihood_ratios", deferred(LIKELIHOOD_RATIOS)),
)
CARRIED = record(Carried, levels=("levels", LEVELS), cells=("cells", named()))

FIT: Codec = record(
    Fit,
    params="coefficients",
    recipe=("recipe", RECIPE),
    find_tuning=("tuning", deferred(named())),
    nobs="nobs",
    df_resid="df_resid",
    scale="scale",
    constant="constant",
    undetermined="undetermined",
    cov_type=("cov_type", COV_TYPE),
    covariance=("covariance", COVARIANCE),
    posterior=("posterior", deferred(COVARIANCE)),
    risks=("risks", deferred(RISKS)),
    jacobian=("jacobian", deferred(JACOBIAN)),
    goodness=("goodness", deferred(GOODNESS)),
    totals=("totals", deferred(PLAIN)),
    at_average=("expected_at_average", deferred(named())),
    iteration=("iteration", ITERATION),
    carried=("carried", CARRIED),
    errors_from_unshrunk="errors_from_unshrunk",
    unshrunk=("unshrunk", deferred(Codec(lambda fit: FIT.write(fit), lambda tree: FIT.read(tree)))),
)
