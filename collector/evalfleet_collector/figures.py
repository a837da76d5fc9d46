"""How figures are written, wherever people read them."""

import math

MISSING = "-"


def figure(value: float | None, like: float | None = None) -> str:
    """With the decimals that suit `like`, which by default is the value itself."""
    if value is None:
        return MISSING
    size = abs(value if like is None else like)
    if size >= 1e9 or 0 < size < 1e-3:
        return f"{value:.2e}" if value else "0"
    decimals = 0 if size >= 1000 else 1 if size >= 100 else 2 if size >= 10 else 4 if 0 < size < 0.01 else 3
    return f"{value:z,.{decimals}f}"


def signed(value: float | None, like: float | None = None) -> str:
    return ("+" if value and value > 0 else "") + figure(value, like)


def interval(ends: tuple[float, float] | None, like: float | None = None) -> str:
    if ends is None:
        return MISSING
    like = max(map(abs, ends)) if like is None else like
    return f"[{figure(ends[0], like)}, {figure(ends[1], like)}]"


def percent(share: float | None) -> str:
    """Only all is 100%, and only none is 0%."""
    if share is None:
        return MISSING
    if 0 < share < 0.0005:
        return "<0.1%"
    return ">99.9%" if 0.9995 <= share < 1 else f"{share:.1%}"


def p_value(value: float | None) -> str:
    return MISSING if value is None else "<0.001" if value < 0.001 else f"{value:.3f}"


def beside(value: float, bar: float) -> str:
    """With enough digits to show which side of the bar it is on."""
    shown, digits = figure(value), 4
    while not math.isclose(value, bar) and (float(shown.replace(",", "")) - bar) * (value - bar) <= 0:
        shown, digits = f"{value:.{digits}g}", digits + 1
    return shown


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def money(cost: float | None) -> str:
    return (
        "unknown"
        if cost is None
        else f"${cost:,.2f}"
        if cost >= 0.1 or not cost
        else f"${cost:.2g}"
        if cost >= 1e-4
        else "<$0.0001"
    )
