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
    """Accept a number as text: YAML reads `20250101` as a number, but it may name a snapshot or a pod."""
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

    engine: EngineName = Field("auto", description="The kind of engine, if it is not detected.")
    engine_api_key: SecretStr | None = Field(
        None, description="Key for reading the engine's metrics. Never added to clients' requests."
    )
    replica: Name | None = Field(
        None, description="The engine's name in records. A local one defaults to the host name."
    )
    role: Literal["prefill", "decode"] | None = Field(
        None, description="Whether this worker does only `prefill` or `decode`."
    )
    otlp_listen: Address | None = Field(None, description="Address for receiving the engine's spans.")
    scrape: bool = Field(
        True, description="Read the engine's metrics. Turn off if the upstream has several replicas."
    )
    engine_metrics_url: HttpUrl | None = Field(
        None, description="The engine's metrics, if not at the usual path."
    )
    gpu: GpuSource = Field(
        "auto", description="Read GPU utilisation from dcgm_url or NVML, or turn it `off`."
    )
    dcgm_url: HttpUrl | None = Field(
        None, description="This node's dcgm-exporter, such as localhost:9400/metrics."
    )
    gpu_ids: Annotated[list[str], BeforeValidator(_devices)] = Field(
        [],
        description="The engine's GPUs, by index, UUID or GPU:INSTANCE for MIG.",
    )
    gpu_pod: Name | None = Field(None, description="Use the GPUs that dcgm-exporter lists for this pod.")
    gpu_namespace: Name | None = Field(None, description="The namespace of gpu_pod.")
    scheduler: Name | None = Field(None, description="Scheduling policy, if not detected.")
    model_version: Name | None = Field(None, description="Model version, if not detected.")
    prefix_cache: bool | None = Field(None, description="Whether prefix caching is on, if not detected.")
    block_size: PositiveInt | None = Field(None, description="Tokens per KV block, if not detected.")
    kv_tokens: PositiveInt | None = Field(None, description="KV capacity in tokens, if not detected.")
    tensor_parallel: PositiveInt | None = Field(None, description="Tensor-parallel size, if not detected.")
    slots: PositiveInt | None = Field(None, description="Most requests at once, if not detected.")
    token_budget: PositiveInt | None = Field(None, description="Most tokens per step, if not detected.")

    def declared(self, upstream: str) -> Declared:
        """The declared settings. Only a local engine is named after the host, as a remote one may be many."""
        local_host = socket.gethostname() if is_local(upstream) else None
        return Declared(self.replica, local_host, self.role, self.scheduler, self.model_version)

    @property
    def engine_key(self) -> str | None:
        return self.engine_api_key.get_secret_value().strip() if self.engine_api_key else None
