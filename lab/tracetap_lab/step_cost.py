"""How long one step (iteration) of an engine takes."""

import math
from bisect import bisect_left
from dataclasses import dataclass, replace

TRANSFER_MS = 13.0  # The KV state of 1,000 tokens of a 70B Llama (328 MB), at 200 Gbit/s.
# The lowest cost of an attention pair, in prefill tokens. Counting operations gives 1 / (6 × hidden size),
# and this value is for the widest models. It is used when prompts are too short to show the cost of
# attention.
LEAST_PAIR_COST = 1e-5
COEFFICIENTS = ("base_ms", "prefill_token_ms", "attention_pair_ms", "decoder_ms", "context_token_ms")


@dataclass(frozen=True, slots=True)
class StepCost:
    """A step takes `base_ms`, plus each coefficient times the amount of that kind of work in the batch."""

    base_ms: float
    prefill_token_ms: float = 0.0
    attention_pair_ms: float = 0.0
    """For each pair of a prefilled token and a token before it. This makes long prompts cost more."""
    decoder_ms: float = 0.0
    """Multiplied by the number of decoding requests, raised to `decoder_power`."""
    context_token_ms: float = 0.0
    """For each token in the context of those requests."""
    decoder_power: float = 1.0
    """Below 1 for a mixture of experts: a larger batch reuses experts that are loaded anyway."""
    prefill_curve: tuple[tuple[int, float], ...] = ()
    """Points of (prefill tokens in the step, factor on `prefill_token_ms`), in rising order of tokens."""

    @property
    def coefficients(self) -> tuple[float, ...]:
        return tuple(getattr(self, name) for name in COEFFICIENTS)

    def prefill_work_ms(self, tokens: float, pairs: float) -> float:
        """What prefilling adds to a step. Time is interpolated between the points of the curve."""
        if curve := self.prefill_curve:
            above = bisect_left(curve, (tokens,))
            if 0 < above < len(curve):
                (low, low_factor), (high, high_factor) = curve[above - 1], curve[above]
                share = (tokens - low) / (high - low)
                tokens = (1 - share) * low * low_factor + share * high * high_factor
            else:
                tokens *= curve[-1 if above else 0][1]
        return self.prefill_token_ms * tokens + self.attention_pair_ms * pairs

    def decode_step_ms(self, decoders: float, context: float) -> float:
        """A step without prefill."""
        batch: float = decoders**self.decoder_power
        return self.base_ms + self.decoder_ms * batch + self.context_token_ms * context

    def prefill_s(self, prompt_tokens: int, cached_tokens: int = 0) -> float:
        """A prompt's time on an idle engine that prefills it in one step."""
        fresh = prompt_tokens - cached_tokens
        return (self.base_ms + self.prefill_work_ms(fresh, attention_pairs(cached_tokens, fresh))) / 1000

    def alone_s(self, prompt_tokens: int, output_tokens: int) -> float:
        """A request's whole time on such an engine."""
        step_ms = self.decode_step_ms(1, prompt_tokens + output_tokens / 2)
        return self.prefill_s(prompt_tokens) + (output_tokens - 1) * step_ms / 1000

    def scaled(self, **factors: float) -> "StepCost":
        """A copy with each named coefficient multiplied by its factor."""
        return replace(self, **{name: getattr(self, name) * factor for name, factor in factors.items()})

    def faster(self, factor: float) -> "StepCost":
        return self.scaled(**dict.fromkeys(COEFFICIENTS, 1 / factor))


def attention_pairs(before: float, tokens: float) -> float:
    """The pairs that attention computes when `tokens` are prefilled after `before` earlier ones."""
    return tokens * (before + tokens / 2)


def steps_to_fill(span_s: float, first_s: float, growth_s: float) -> int:
    """The fewest steps that last `span_s`, if the first takes `first_s` and each `growth_s` more."""
    linear_s = first_s - growth_s / 2
    # The root of growth/2·k² + linear·k = span, in the form that is exact when growth is 0.
    return math.ceil(2 * span_s / (linear_s + math.sqrt(linear_s * linear_s + 2 * growth_s * span_s)))
