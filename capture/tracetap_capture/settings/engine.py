"""Settings for reading the engine's own figures. A declared value is used only if none is discovered."""

import socket
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import BeforeValidator, Field, PositiveInt, SecretStr

from tracetap_capture.engines.adapter import Declared
from tracetap_capture.engines.table import ADAPTERS
from tracetap_capture.settings.section import Address, HttpUrl, Section, is_local

# The engine's own settings, which are written to manifests. Each can be discovered or declared.
ENGINE_FACTS = ("prefix_cache", "block_size", "kv_tokens", "tensor_parallel", "slots", "token_budget")


def _engine_name(value: object) -> object:
    name = str(value).strip().lower()
    return next((adapter.name for adapter in ADAPTERS.values() if name in adapter.aliases), name)


def _text(value: object) -> object:
    """YAML reads a bare `20250101` as a number, but it may be the name of a snapshot or a pod."""
    return str(value) if type(value) is int else value


def _devices(value: object) -> object:
    items = value if isinstance(value, list | tuple) else [value]
    return [name.strip() for item in items for name in str(item).split(",") if name.strip()]


def _off_as_yaml_reads_it(value: object) -> object:
    return "off" if value is False else value


Name = Annotated[str, BeforeValidator(_text), Field(min_length=1)]
if TYPE_CHECKING:
    EngineName = str
else:
    EngineName = Annotated[Literal["auto", *sorted(ADAPTERS)], BeforeValidator(_engine_name)]
GpuSource = Annotated[Literal["auto", "off"], BeforeValidator(_off_as_yaml_reads_it)]


class EngineSettings(Section):
    """Engine"""

    engine: EngineName = Field("auto", description="Which engine the upstream is, if it is not recognised.")
    engine_api_key: SecretStr | None = Field(
        None, description="Key for the engine's metrics and info routes. Never added to clients' requests."
    )
    replica: Name | None = Field(
        None, description="This engine's name in records. Default: the host's name, for a loopback upstream."
    )
    role: Literal["prefill", "decode"] | None = Field(
        None, description="Which half of each request this worker does, if its router does not say."
    )
    otlp_listen: Address | None = Field(None, description="Receive the engine's spans here (OTLP over HTTP).")
    scrape: bool = Field(
        True, description="Read the engine's metrics each second. Switch off if the upstream has replicas."
    )
    engine_metrics_url: HttpUrl | None = Field(
        None, description="The engine's Prometheus page, if it is not at its usual path on the upstream."
    )
    gpu: GpuSource = Field(
        "auto", description="Read GPU utilisation: from dcgm_url if set, else from NVML for a local engine."
    )
    dcgm_url: HttpUrl | None = Field(
        None, description="This node's dcgm-exporter, such as http://127.0.0.1:9400/metrics."
    )
    gpu_ids: Annotated[list[str], BeforeValidator(_devices)] = Field(
        [],
        description="The engine's GPUs by index or UUID, if several are visible. "
        "Write a MIG instance as GPU:INSTANCE, such as 0:3.",
    )
    gpu_pod: Name | None = Field(None, description="Use the GPUs that dcgm-exporter lists for this pod.")
    gpu_namespace: Name | None = Field(None, description="The namespace of gpu_pod.")
    scheduler: Name | None = Field(None, description="Declare the scheduling policy, such as fcfs.")
    model_version: Name | None = Field(None, description="Declare the model's snapshot.")
    prefix_cache: bool | None = Field(None, description="Declare whether the prefix cache is on.")
    block_size: PositiveInt | None = Field(None, description="Declare the size of a KV block, in tokens.")
    kv_tokens: PositiveInt | None = Field(None, description="Declare the KV capacity in tokens.")
    tensor_parallel: PositiveInt | None = Field(None, description="Declare the tensor-parallel size.")
    slots: PositiveInt | None = Field(None, description="Declare how many requests run at once.")
    token_budget: PositiveInt | None = Field(
        None, description="Declare the most tokens that one engine step computes."
    )

    def declared(self, upstream: str) -> Declared:
        """A remote address may stand for many replicas, so only a local engine is named after the host."""
        local_host = socket.gethostname() if is_local(upstream) else None
        return Declared(self.replica, local_host, self.role, self.scheduler, self.model_version)

    @property
    def engine_key(self) -> str | None:
        return self.engine_api_key.get_secret_value().strip() if self.engine_api_key else None
