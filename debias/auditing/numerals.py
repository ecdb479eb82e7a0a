"""Numbers as the report writes them."""

ABSENT = "not run"


def number(value: float | None, *, signed: bool = False) -> str:
    if value is None:
        return ABSENT
    sign = "+" if signed and value else ""
    return f"{value:{sign},.0f}" if 999.5 <= abs(value) < 1e12 else f"{value + 0.0:{sign}.3g}"


def whole(value: int | None) -> str:
    return ABSENT if value is None else f"{value:,}"


def percent(share: float | None) -> str:
    """Never rounded to none or to all."""
    if share is None:
        return ABSENT
    if 0.9995 <= share < 1:
        return ">99.9%"
    if 0 < share < 1e-6:
        return "<0.0001%"
    return f"{100 * share:.{3 if share >= 0.01 else 2}g}%"


def count(value: int, noun: str) -> str:
    return f"{value:,} {noun}{'s' * (value != 1)}"
