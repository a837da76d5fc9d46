"""How figures are written, wherever people read them."""

import math
from collections.abc import Callable
from datetime import datetime
from itertools import chain

from evalfleet_shared.json_values import as_text

MISSING = "-"

_MAX_DIGITS = 17  # tell any two floats apart


def figure(value: float | None, like: float | None = None, finer: int = 0) -> str:
    """Uses the decimals that suit `like`, which by default is the value itself, plus `finer` more."""
    if value is None:
        return MISSING
    size = abs(value if like is None else like)
    if size >= 1e9 or 0 < size < 1e-7:
        return f"{value:.{2 + finer}e}" if value else "0"
    decimals = 0 if size >= 1000 else 1 if size >= 100 else 2 if size >= 10 else 3
    if 0 < size < 0.01:
        decimals = 1 - math.floor(math.log10(size))
    return f"{value:z,.{decimals + finer}f}"


def signed(value: float | None, like: float | None = None) -> str:
    return ("+" if value and value > 0 else "") + figure(value, like)


def interval(ends: tuple[float, float] | None, like: float | None = None) -> str:
    """Adds up to two decimals where the interval would seem to be a point or to end at zero."""
    if ends is None:
        return MISSING
    like = like or max(map(abs, ends))
    for finer in range(3):
        start, end, zero = (figure(value, like, finer) for value in (*ends, 0))
        if len({start, end, zero}) == len({*ends, 0}):
            break
    return f"[{start}, {end}]"


def percent(share: float | None, bar: float | None = None) -> str:
    """A share is never rounded to 100% or to 0%, nor onto or across the `bar` that it is judged by."""
    if share is None:
        return MISSING
    if bar is not None:
        value, marks = round(100 * share, 10), (0, round(100 * bar, 10), 100)
        texts = (f"{value:.{decimals}f}" for decimals in range(1, 11))
        return next(text for text in texts if all(_agrees(text, value, mark) for mark in marks)) + "%"
    if 0 < share < 0.0005:
        return "<0.1%"
    return ">99.9%" if 0.9995 <= share < 1 else f"{share:.1%}"


def p_value(value: float | None) -> str:
    """A significant p-value never reads as 0.050."""
    if value is None:
        return MISSING
    if 0.0495 <= value < 0.05:
        return f"{min(value, 0.0499):.4f}"
    return "<0.001" if value < 0.001 else f"{value:.3f}"


def threshold(bar: float) -> str:
    """A threshold is never rounded."""
    return repr(bar).removesuffix(".0")


def beside(value: float, bar: float) -> str:
    """Uses enough digits to show which side of the bar the value is on. Like a gate, it allows for rounding errors."""
    return _exactly_beside(bar if math.isclose(value, bar, rel_tol=1e-12) else value, bar)


def score(value: object, bar: float | None = None) -> str:
    """Writes one item's value, on the side of its threshold, `bar`, that it really is on."""
    if not isinstance(value, float):
        return MISSING if value is None else as_text(value)
    if value.is_integer():
        return f"{value:,.0f}"
    return figure(value) if bar is None else _exactly_beside(value, bar)


def apart(before: float, after: float, written: Callable[[float], str] = figure) -> tuple[str, str]:
    """Adds decimals where two values that differ would look the same, or in the wrong order."""
    finer = ((figure(before, finer=more), figure(after, finer=more)) for more in range(1, _MAX_DIGITS))
    pairs = chain([(written(before), written(after))], finer)
    return next(pair for pair in pairs if _side(*map(_read, pair)) == _side(before, after))


def _exactly_beside(value: float, bar: float) -> str:
    texts = (figure(value, finer=finer) for finer in range(_MAX_DIGITS))
    return next((text for text in texts if _agrees(text, value, bar)), repr(value))


def _agrees(text: str, value: float, bar: float) -> bool:
    return _side(_read(text), bar) == _side(value, bar)


def _side(value: float, bar: float) -> int:
    return int(value > bar) - int(value < bar)


def _read(text: str) -> float:
    return float(text.replace(",", ""))


def count(value: float | None) -> str:
    return MISSING if value is None else f"{value:,.0f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def money(cost: float | None) -> str:
    if cost is None:
        return "unknown"
    if 0 < cost < 0.1:
        return f"${cost:.2g}" if cost >= 1e-4 else "<$0.0001"
    return f"${cost:,.2f}"


def seconds(value: float) -> str:
    return f"{value * 1000:.0f} ms" if value < 1 else f"{value:,.1f} s"


def moment(utc: datetime) -> str:
    return f"{utc:%Y-%m-%d %H:%M} UTC"


def per_thousand(cost: float | None) -> str:
    """One answer's cost is too small to read, so it is given for a thousand."""
    return money(None if cost is None else 1000 * cost)
