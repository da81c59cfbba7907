"""Finding names in free text, with one model for each script. Far too slow for capture."""

from collections.abc import Iterator
from functools import cache

from tracetap_capture.scrub.scanner import Search
from tracetap_capture.scrub.spans import Span
from tracetap_record.errors import require_extra


@cache
def name_search() -> Search:
    """Load every model now, so that a missing one stops the work before it starts."""
    require_extra("names", "numpy", "safetensors", "tokenizers", "huggingface_hub", "natasha", "rjieba")
    from tracetap_capture.scrub.models.chinese import ChineseNames
    from tracetap_capture.scrub.models.english import EnglishNames
    from tracetap_capture.scrub.models.russian import RussianNames

    models = (EnglishNames(), RussianNames(), ChineseNames())

    def search(text: str) -> Iterator[Span]:
        for model in models:
            yield from (Span(start, end, "name", cued=True) for start, end in model.find(text))

    return search
