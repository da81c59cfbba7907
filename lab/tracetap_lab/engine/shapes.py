"""The JSON of chat and completion replies, whole and in chunks."""

import secrets
import time
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from typing import Any

from tracetap_lab.engine.replies import SimulatedAnswer
from tracetap_lab.engine.telemetry import reply_metrics
from tracetap_lab.scheduler.job import Job

VERSION = version("tracetap")
FINGERPRINT = f"tracetap-sim-{VERSION}"

type Json = dict[str, Any]


class CompletionShape:
    id_prefix, whole_object, chunk_object = "cmpl", "text_completion", "text_completion"

    def __init__(self, model: str, request_id: str | None) -> None:
        self.id = f"{self.id_prefix}-{request_id or secrets.token_hex(8)}"
        self._head = {"id": self.id, "object": self.chunk_object, "created": int(time.time()), "model": model}

    def whole(self, answers: Sequence[SimulatedAnswer], totals: Json) -> Json:
        choices = [_choice(i, self._all(answer), answer.finish_reason) for i, answer in enumerate(answers)]
        return self._head | {"object": self.whole_object, "choices": choices} | totals

    def chunks(self, index: int, answer: SimulatedAnswer, start: int, end: int) -> Iterator[Json]:
        """The chunks that carry one answer's tokens from `start` to `end`."""
        for position in range(start, end):
            for piece in self._pieces(answer, position):
                yield self._head | {"choices": [_choice(index, piece, None)]}
        if end == len(answer.tokens):
            last = _choice(index, self._nothing(), answer.finish_reason)
            yield self._head | {"choices": [last], "system_fingerprint": FINGERPRINT}

    def usage_chunk(self, totals: Json) -> Json:
        return self._head | {"choices": []} | totals

    def _all(self, answer: SimulatedAnswer) -> Json:
        return {"text": "".join(answer.tokens)}

    def _pieces(self, answer: SimulatedAnswer, position: int) -> Iterator[Json]:
        yield {"text": answer.tokens[position]}

    def _nothing(self) -> Json:
        return {"text": ""}


class ChatShape(CompletionShape):
    id_prefix, whole_object, chunk_object = "chatcmpl", "chat.completion", "chat.completion.chunk"

    def _all(self, answer: SimulatedAnswer) -> Json:
        if answer.tool is None:
            return {"message": {"role": "assistant", "content": "".join(answer.tokens)}}
        call = _call(answer.tool, "".join(answer.tokens[1:]))
        return {"message": {"role": "assistant", "content": None, "tool_calls": [call]}}

    def _pieces(self, answer: SimulatedAnswer, position: int) -> Iterator[Json]:
        token = answer.tokens[position]
        if position == 0:
            yield {"delta": {"role": "assistant", "content": ""}}
        if answer.tool is None:
            yield {"delta": {"content": token}}
        else:
            call = {"function": {"arguments": token}} if position else _call(answer.tool, "")
            yield {"delta": {"content": None, "tool_calls": [{"index": 0, **call}]}}

    def _nothing(self) -> Json:
        return {"delta": {}}


def totals(jobs: Sequence[Job], choices_per_prompt: int, with_metrics: bool) -> Json:
    """The fields that close a reply. As in vLLM, only a request with a single sequence has `metrics`."""
    prompts = jobs[::choices_per_prompt]
    prompt_tokens = sum(job.prompt_tokens for job in prompts)
    output_tokens = sum(job.output_tokens for job in jobs)
    return {
        "system_fingerprint": FINGERPRINT,
        "usage": {
            "prompt_tokens": prompt_tokens,
            "total_tokens": prompt_tokens + output_tokens,
            "completion_tokens": output_tokens,
            "prompt_tokens_details": {"cached_tokens": sum(job.cached_tokens for job in prompts)},
        },
        "metrics": reply_metrics(jobs[0]) if with_metrics and len(jobs) == 1 else None,
    }


def _choice(index: int, content: Json, finish_reason: str | None) -> Json:
    return {"index": index, **content, "logprobs": None, "finish_reason": finish_reason}


def _call(name: str, arguments: str) -> Json:
    function = {"name": name, "arguments": arguments}
    return {"id": f"chatcmpl-tool-{secrets.token_hex(8)}", "type": "function", "function": function}
