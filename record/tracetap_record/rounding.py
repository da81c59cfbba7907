"""How every table, plot and message writes a measured number."""


def rounded(value: float) -> str:
    """Three significant digits, or the whole number from 100 up: `0.125`, `41.5`, `12,345`."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
