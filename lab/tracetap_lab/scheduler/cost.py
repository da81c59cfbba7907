"""How long one iteration of an engine takes."""

import math
from dataclasses import dataclass, replace


@dataclass(frozen=True, slots=True)
class StepCost:
    """A step takes `base_ms`, plus each coefficient times how much of its kind the batch holds."""

    base_ms: float
    prefill_token_ms: float = 0.0
    attention_pair_ms: float = 0.0
    """Per pair of a prefilled token and a token before it, which makes long prompts dearer."""
    decoder_ms: float = 0.0
    """Per decoding request."""
    context_token_ms: float = 0.0
    """Per token in the context of those requests."""

    def duration_s(
        self, prefill: float, pairs: float, decoders: float, context: float, steps: int = 1
    ) -> float:
        """The time of `steps` steps with one batch, whose context grows by a token per decoder and step."""
        mean_context = context + decoders * (steps - 1) / 2
        step_ms = self.base_ms + self.decoder_ms * decoders + self.context_token_ms * mean_context
        return steps * (step_ms + self.prefill_token_ms * prefill + self.attention_pair_ms * pairs) / 1000

    def steps_to_fill(self, span_s: float, decoders: int, context: int) -> int:
        """The fewest decode steps that last `span_s` or longer."""
        growth_s = self.context_token_ms * decoders / 2000
        linear_s = self.duration_s(0, 0, decoders, context) - growth_s
        # The root of growth·k² + linear·k = span, in the form that is exact when growth is 0.
        return math.ceil(2 * span_s / (linear_s + math.sqrt(linear_s**2 + 4 * growth_s * span_s)))

    def prefill_s(self, prompt_tokens: int) -> float:
        return self.duration_s(prompt_tokens, attention_pairs(0, prompt_tokens), 0, 0)

    def alone_s(self, prompt_tokens: int, output_tokens: int) -> float:
        """A request's whole time on an idle engine that prefills it in one step."""
        return self.prefill_s(prompt_tokens) + self.duration_s(0, 0, 1, prompt_tokens + 1, output_tokens - 1)

    def faster(self, factor: float) -> "StepCost":
        return replace(self, **{name: getattr(self, name) / factor for name in self.__slots__})


def attention_pairs(before: float, tokens: float) -> float:
    """The pairs that prefilling `tokens` after `before` earlier ones attends to."""
    return tokens * (before + tokens / 2)
