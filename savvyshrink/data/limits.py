"""The largest designs that are taken on, checked before memory is spent on them."""

MAX_FORMULA_COLUMNS = 20_000
# Python walks an expression by recursion, three calls to a level, and allows a thousand calls.
MAX_DEPTH = 300
# The factorisation is square in the smaller of rows and columns: 800 MB a copy at this size.
MAX_SMALLER_SIDE = 10_000
# Sums of the squares of larger numbers could overflow, and those of their reciprocals underflow.
MAX_MAGNITUDE = 1e145


def check_magnitude(largest: float, what: str) -> None:
    """Refuse a column whose `largest` absolute value cannot be squared."""
    if largest and not 1 / MAX_MAGNITUDE < largest < MAX_MAGNITUDE:
        raise ValueError(
            f"The values of {what} are of the order of {largest:.0e}, which is too "
            f"{'large' if largest > 1 else 'small'} to square. Rescale them to other units."
        )


def check_shape(n_rows: int, n_columns: int, advice: str = "Use fewer columns.") -> None:
    """Refuse a design with no columns, or with too many of both rows and columns."""
    if not n_columns:
        raise ValueError("The design has no columns. Give at least one, or an intercept.")
    if min(n_rows, n_columns) > MAX_SMALLER_SIDE:
        raise ValueError(
            f"The design has {n_rows:,} rows and {n_columns:,} columns, but the smaller of the "
            f"two may be at most {MAX_SMALLER_SIDE:,}. {advice}"
        )


def check_smooth(term: str, n_columns: int) -> None:
    """Refuse too wide a spline. Its basis and penalties are square, however few the rows."""
    if n_columns > MAX_SMALLER_SIDE:
        raise ValueError(
            f"The term {term!r} has a smooth of about {n_columns:,} columns, but the limit is "
            f"{MAX_SMALLER_SIDE:,}. Lower df, or use fewer knots."
        )


def check_terms(n_rows: int, widths: dict[str, int], one_hot: list[str]) -> None:
    """Refuse a formula whose terms expand too far, naming the widest.

    The largest main effect among the `one_hot` factors is free, as its cross-products are diagonal.
    """
    largest = max(widths.keys() & one_hot, key=widths.__getitem__, default=None)
    others = {name: width for name, width in widths.items() if name != largest}
    total, widest = sum(others.values()), max(others, key=others.__getitem__, default="")
    advice = (
        f"One factor with plain dummies may have any number of levels, and of the other terms the "
        f"widest is {widest!r}. If it is an ID, leave it out; otherwise merge its rare levels, "
        "or lower a spline's df."
    )
    if others.get(widest, 0) < len(others):
        advice = f"It has {len(widths):,} terms. Use fewer, or cross fewer of them."
    if total > MAX_FORMULA_COLUMNS:
        raise ValueError(
            f"The formula makes more than the limit of {MAX_FORMULA_COLUMNS:,} columns. {advice}"
        )
    check_shape(n_rows, max(total, 1), advice)
