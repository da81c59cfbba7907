"""Numbers as the explanations write them."""


def duration(ms: float) -> str:
    return f"{ms / 1000:,.1f} s" if ms >= 1000 else f"{ms:.0f} ms" if ms >= 10 else f"{ms:.1f} ms"


def rate(per_s: float) -> str:
    per_minute = 60 * per_s
    return f"{per_minute:,.0f}" if per_minute >= 10 else f"{per_minute:.2g}"
