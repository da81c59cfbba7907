"""`tracetap engine`, which imitates vLLM. Its figures come from a model, and its records say so."""

from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar

from tracetap_capture.engines.adapter import EngineInfo, EngineReply
from tracetap_capture.engines.vllm import Vllm

_FINGERPRINT = "tracetap-sim"


class Simulated(Vllm):
    name = "simulated"
    owner = "tracetap"
    is_simulated = True
    abilities = replace(
        Vllm.abilities,
        forced_length_apis=frozenset({"chat", "completions"}),
        forces_length_with_grammar=True,
        stands_in_for_any_model=True,
    )
    fix_hints: ClassVar[Mapping[str, str]] = {
        "timings": "Start tracetap engine without --no-reply-metrics.",
        "spans": "start tracetap engine with --otlp-endpoint http://{otlp}/v1/traces",
    }

    def from_fingerprint(self, fingerprint: str) -> EngineInfo | None:
        return self.info() if fingerprint.startswith(_FINGERPRINT) else None

    def matches_reply(self, reply: EngineReply) -> bool:
        return False  # Only its fingerprint tells its replies from vLLM's.
