"""The vLLM production stack's router. It lists models as vLLM does, but stands for many replicas."""

from collections.abc import Mapping
from typing import ClassVar

from tracetap_capture.engines.adapter import EngineInfo, EngineReply, Get
from tracetap_capture.engines.spans import EngineSpan
from tracetap_capture.engines.vllm import Vllm
from tracetap_record.values import dig, label


class VllmRouter(Vllm):
    name = "vllm-router"
    is_frontend = True
    series = None  # Each read of its /metrics pauses every stream for 100 ms.
    fix_hints: ClassVar[Mapping[str, str]] = {
        **Vllm.fix_hints,
        "load": "This is a router. To record each replica's load, run one tracetap beside each engine.",
    }

    def probe(self, get: Get) -> EngineInfo | None:
        if not (self.served_models(get) and isinstance(get("/engines"), list)):
            return None
        return self.info(label(dig(get("/version"), "version")))

    def is_harmful_page(self, text: str) -> bool:
        return "vllm:healthy_pods_total" in text or "vllm:current_qps" in text

    # Replies and spans come from the engines behind it, so they identify vLLM and not the router.

    def from_fingerprint(self, fingerprint: str) -> EngineInfo | None:
        return None

    def matches_reply(self, reply: EngineReply) -> bool:
        return False

    def is_request_span(self, span: EngineSpan) -> bool:
        return False
