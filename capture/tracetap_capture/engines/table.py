"""The engines that tracetap knows. A new one is a file, a line here and its name in the settings."""

from dataclasses import replace

from tracetap_capture.engines.abilities import Abilities
from tracetap_capture.engines.adapter import Adapter, EngineInfo
from tracetap_capture.engines.llama_cpp import LlamaCpp
from tracetap_capture.engines.ollama import Ollama
from tracetap_capture.engines.sglang import Sglang
from tracetap_capture.engines.simulated import Simulated
from tracetap_capture.engines.vllm import Vllm

ADAPTERS = {adapter.name: adapter for adapter in (Vllm(), Simulated(), Sglang(), LlamaCpp(), Ollama())}
_UNKNOWN = Adapter()


def adapter_for(name: str | None) -> Adapter:
    return ADAPTERS.get(name or "", _UNKNOWN)


def abilities_of(engine: EngineInfo | str | None) -> Abilities:
    """What a running engine can do, or any engine of that name."""
    if not isinstance(engine, EngineInfo):
        return adapter_for(engine).abilities
    abilities = adapter_for(engine.name).abilities
    return replace(abilities, priority_sign=engine.priority_sign or abilities.priority_sign)


def from_fingerprint(fingerprint: str | None) -> EngineInfo | None:
    found = (adapter.from_fingerprint(fingerprint) for adapter in ADAPTERS.values() if fingerprint)
    return next(filter(None, found), None)
