"""Settings for learning the engine's own figures. A declared fact is used where none is discovered."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, PositiveInt, SecretStr

from tracetap_capture.settings.section import Address, HttpUrl, Section

# The engine's own settings, which manifests hold. Each is discovered where it can be, and else declared.
ENGINE_FACTS = ("prefix_cache", "block_size", "kv_tokens", "tensor_parallel", "slots", "token_budget")


def _engine_name(value: object) -> object:
    name = str(value).strip().lower()
    return "llama.cpp" if name in ("llamacpp", "llama-cpp", "llama_cpp") else name


def _text(value: object) -> object:
    """YAML reads a bare `20250101` as a number, and that is a fair name for a snapshot or a pod."""
    return str(value) if type(value) is int else value


def _devices(value: object) -> object:
    items = value if isinstance(value, list | tuple) else [value]
    return [name.strip() for item in items for name in str(item).split(",") if name.strip()]


def _off_as_yaml_reads_it(value: object) -> object:
    return "off" if value is False else value


Name = Annotated[str, BeforeValidator(_text), Field(min_length=1)]
EngineName = Annotated[
    Literal["auto", "vllm", "sglang", "llama.cpp", "ollama", "simulated"], BeforeValidator(_engine_name)
]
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
    otlp_listen: Address | None = Field(None, description="Receive the engine's spans here (OTLP over HTTP).")
    scrape: bool = Field(
        True, description="Read the engine's metrics each second. Switch off if the upstream has replicas."
    )
    engine_metrics_url: HttpUrl | None = Field(
        None, description="The engine's Prometheus endpoint, if it is not the upstream's /metrics."
    )
    gpu: GpuSource = Field(
        "auto", description="Read GPU utilisation: from dcgm_url if set, else from NVML for a local engine."
    )
    dcgm_url: HttpUrl | None = Field(
        None, description="This node's dcgm-exporter, such as http://127.0.0.1:9400/metrics."
    )
    gpu_ids: Annotated[list[str], BeforeValidator(_devices)] = Field(
        [], description="The engine's GPUs, by index or UUID. Needed where several are visible."
    )
    gpu_pod: Name | None = Field(None, description="Pick the GPUs that dcgm-exporter gives to this pod.")
    gpu_namespace: Name | None = Field(None, description="That pod's namespace.")
    scheduler: Name | None = Field(None, description="Declare the scheduling policy, such as fcfs.")
    model_version: Name | None = Field(None, description="Declare the model's snapshot.")
    prefix_cache: bool | None = Field(None, description="Declare whether the prefix cache is on.")
    block_size: PositiveInt | None = Field(None, description="Declare the tokens in a KV block.")
    kv_tokens: PositiveInt | None = Field(None, description="Declare the KV capacity in tokens.")
    tensor_parallel: PositiveInt | None = Field(None, description="Declare the tensor-parallel size.")
    slots: PositiveInt | None = Field(None, description="Declare how many requests run at once.")
    token_budget: PositiveInt | None = Field(None, description="Declare the tokens in one engine step.")

    @property
    def engine_key(self) -> str | None:
        return self.engine_api_key.get_secret_value().strip() if self.engine_api_key else None
