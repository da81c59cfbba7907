"""An engine's KV capacity, estimated from the model's shape and the GPUs' memory."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import AliasChoices, BaseModel, Field, PositiveInt, model_validator

from tracetap_lab.profile import Profile
from tracetap_record.errors import TracetapError
from tracetap_store.documents import read_document

# Activations and the CUDA context, as a share of a GPU's memory. vLLM's own reports for Llama-3.1-8B imply
# 3% on an RTX PRO 6000 and 7% on an RTX 4090.
RESERVED_SHARE, RESERVED_SPREAD = 0.05, 0.02
_EXPERTS = AliasChoices("num_local_experts", "num_experts", "n_routed_experts")


class ModelShape(BaseModel):
    """The parts of a Hugging Face `config.json` that decide memory."""

    num_hidden_layers: PositiveInt
    hidden_size: PositiveInt
    num_attention_heads: PositiveInt
    num_key_value_heads: PositiveInt | None = None
    head_dim: PositiveInt | None = None
    intermediate_size: PositiveInt | None = None
    vocab_size: PositiveInt | None = None
    tie_word_embeddings: bool = False
    kv_lora_rank: PositiveInt | None = None
    qk_rope_head_dim: int = 0
    experts: int | None = Field(None, validation_alias=_EXPERTS)
    quantization_config: dict[str, Any] | None = None

    @model_validator(mode="before")
    @classmethod
    def _use_text_model(cls, config: Any) -> Any:
        """A multimodal model keeps its language model's shape under `text_config`."""
        is_nested = isinstance(config, dict) and isinstance(config.get("text_config"), dict)
        return config | config["text_config"] if is_nested else config

    def kv_values(self, gpus: int) -> int:
        """Numbers stored for one token on all the GPUs. KV heads are copied if there are too few to split."""
        if self.kv_lora_rank:  # Latent attention keeps one vector, on every GPU.
            return self.num_hidden_layers * (self.kv_lora_rank + self.qk_rope_head_dim) * gpus
        return 2 * self.num_hidden_layers * max(self._kv_heads, gpus) * self._head_size

    def weights_gb(self) -> float | None:
        """Only for a dense model in 16 bits: for others, the config does not settle it."""
        if self.experts or self.quantization_config or not (self.intermediate_size and self.vocab_size):
            return None
        attention = 2 * (self.num_attention_heads + self._kv_heads) * self._head_size
        embeddings = self.vocab_size * (1 if self.tie_word_embeddings else 2)
        rows = self.num_hidden_layers * (attention + 3 * self.intermediate_size) + embeddings
        return round(2 * rows * self.hidden_size / 1e9, 2)

    @property
    def _kv_heads(self) -> int:
        return self.num_key_value_heads or self.num_attention_heads

    @property
    def _head_size(self) -> int:
        return self.head_dim or self.hidden_size // self.num_attention_heads


@dataclass(frozen=True, slots=True)
class ModelMemory:
    shape: ModelShape
    weights_gb: float
    gpu_gb: float
    usable_memory: float
    kv_bits: int

    def profile_fields(self, gpus: int, known_kv_tokens: int | None = None) -> dict[str, Any]:
        free_gb = gpus * self.gpu_gb * self.usable_memory - self.weights_gb
        kv_tokens = known_kv_tokens or int(free_gb * 8e9 / (self.shape.kv_values(gpus) * self.kv_bits))
        if kv_tokens < 2:
            raise TracetapError(
                f"{self.weights_gb:g} GB of weights leave no KV memory with --tensor-parallel {gpus}. "
                "Check that, --gpu-gb, --gpu-memory-utilization and --weights-gb, or give --kv-tokens."
            )
        memory = {"weights_gb": self.weights_gb, "gpu_gb": self.gpu_gb, "usable_memory": self.usable_memory}
        return memory | {"kv_tokens": kv_tokens}

    def marked(self, profile: Profile) -> Profile:
        """Record in the profile that its KV capacity is an estimate, and how uncertain it is."""
        gpus = profile.tensor_parallel
        spread = round(RESERVED_SPREAD * gpus * self.gpu_gb / profile.kv_gb(gpus), 3)
        return profile.but(fit=profile.fit | {"estimated_kv_tokens": profile.kv_tokens, "kv_spread": spread})


def read_model_memory(
    config: Path, gpu_gb: float | None, weights_gb: float | None, utilization: float, kv_bits: int
) -> ModelMemory:
    shape = read_document(config / "config.json" if config.is_dir() else config, ModelShape, newest=2**31)
    if not gpu_gb:
        raise TracetapError("--model-config also needs --gpu-gb, the memory of one GPU.")
    if not (weights_gb := weights_gb or shape.weights_gb()):
        raise TracetapError(f"{config} does not show the size of the weights. Give it with --weights-gb.")
    usable = round(utilization - RESERVED_SHARE, 4)
    return ModelMemory(shape, weights_gb, gpu_gb, usable, kv_bits)
