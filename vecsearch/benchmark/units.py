"""Figures as text, to three significant digits."""


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:#.3g}"


def duration(seconds: float) -> str:
    unit, scale = ("s", 1.0) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{number(seconds * scale)} {unit}"


def megabytes(size: float | None) -> str:
    return "" if size is None else f"{number(size / 1e6)} MB"


def percent(share: float | None) -> str:
    """Only a whole reads as 100%."""
    return "" if share is None else "100%" if share == 1 else f"{min(share, 0.9999):.2%}"
