"""The engines that tracetap knows. To add one, write its adapter and list it here."""

from dataclasses import replace

from tracetap_capture.engines.abilities import Abilities
from tracetap_capture.engines.adapter import Adapter, EngineInfo
from tracetap_capture.engines.dynamo import Dynamo
from tracetap_capture.engines.llama_cpp import LlamaCpp
from tracetap_capture.engines.ollama import Ollama
from tracetap_capture.engines.sglang import Sglang
from tracetap_capture.engines.simulated import Simulated
from tracetap_capture.engines.tensorrt_llm import TensorRtLlm
from tracetap_capture.engines.vllm import Vllm
from tracetap_capture.engines.vllm_router import VllmRouter

# They are probed in this order, so a server that imitates an engine comes before that engine.
ADAPTERS: dict[str, Adapter] = {
    adapter.name: adapter
    for adapter in (
        VllmRouter(),
        Vllm(),
        Simulated(),
        Sglang(),
        LlamaCpp(),
        Dynamo(),
        TensorRtLlm(),
        Ollama(),
    )
}
REQUEST_FIELDS = frozenset(name for adapter in ADAPTERS.values() for name in adapter.request_fields)
REPLY_FIELDS = frozenset(name for adapter in ADAPTERS.values() for name in adapter.reply_fields)
_UNKNOWN = Adapter()


def adapter_for(engine: EngineInfo | str | None) -> Adapter:
    name = engine.name if isinstance(engine, EngineInfo) else engine
    return ADAPTERS.get(name or "", _UNKNOWN)


def abilities_of(engine: EngineInfo | str | None) -> Abilities:
    """What a running engine can do, or what any engine of that name can."""
    abilities = adapter_for(engine).abilities
    if isinstance(engine, EngineInfo) and engine.priority_sign:
        return replace(abilities, priority_sign=engine.priority_sign)
    return abilities


def from_fingerprint(fingerprint: str | None) -> EngineInfo | None:
    found = (adapter.from_fingerprint(fingerprint) for adapter in ADAPTERS.values() if fingerprint)
    return next(filter(None, found), None)
