"""A count with its noun, for every message that counts something."""


def plural(count: int, one: str, many: str | None = None) -> str:
    """Return `1 request` or `1,200 requests`. Give `many` unless it is `one` with an s added.

    Both may include a verb: `plural(count, "record lacks", "records lack")`.
    """
    return f"{count:,} {one if count == 1 else many or one + 's'}"
