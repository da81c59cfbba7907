"""What can be set on the simulated engine."""

from dataclasses import dataclass, field

from tracetap_lab.profile import Profile, load_profile
from tracetap_lab.scheduler.policies import Policy
from tracetap_lab.scheduler.policies.priority import Priority

BLOCK_TOKENS = 16


@dataclass(frozen=True)
class EngineOptions:
    profile: Profile = field(default_factory=load_profile)
    policy: Policy = field(default_factory=Priority)
    """The default is first come, first served until a request sends `priority`."""
    speed: float = 1.0
    model: str | None = None
    """The only model name that is accepted. Without it, any is."""
    max_model_len: int = 131_072
    reply_metrics: bool = True
    otlp_endpoint: str | None = None

    @property
    def model_name(self) -> str:
        return self.model or "tracetap-sim"

    @property
    def kv_tokens(self) -> int:
        return self.profile.kv_capacity

    @property
    def context_tokens(self) -> int:
        return min(self.max_model_len, self.kv_tokens)
