"""Engine adapters, which turn each engine's replies, spans and metrics into record fields. They do no I/O."""

from tracetap_capture.engines.adapter import EngineInfo
from tracetap_capture.engines.reply import apply_reply
from tracetap_capture.engines.span_tree import timings_from_spans
from tracetap_capture.engines.spans import EngineSpan, decode_spans

__all__ = ["EngineInfo", "EngineSpan", "apply_reply", "decode_spans", "timings_from_spans"]
