"""The simulated engine's routes."""

import base64
import math
import secrets
import struct
import time
from collections.abc import AsyncGenerator, Iterable, Sequence
from contextlib import aclosing, suppress

import orjson
from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import ValidationError

from tracetap_lab.engine import shapes
from tracetap_lab.engine.options import EngineOptions
from tracetap_lab.engine.replies import SimulatedAnswer, compose
from tracetap_lab.engine.requests import (
    MAX_SEQUENCES,
    ApiError,
    Chat,
    CompletionBody,
    Embedding,
    Generation,
    RequestBody,
    Tokenize,
)
from tracetap_lab.engine.runner import JobProgress, RealTimeScheduler
from tracetap_lab.engine.telemetry import Metrics, Spans
from tracetap_lab.engine.tokens import chat_tokens, prompt_tokens, token_id, tokenize
from tracetap_lab.scheduler.job import Job
from tracetap_lab.scheduler.policies import POLICIES

EMBEDDING_SIZE = 32


class EngineRoutes:
    def __init__(self, options: EngineOptions, runner: RealTimeScheduler, spans: Spans | None) -> None:
        self._options, self._runner, self._spans = options, runner, spans
        self._metrics = Metrics(options, runner)

    def routes(self) -> list[web.RouteDef]:
        return [
            web.post("/v1/chat/completions", self.chat),
            web.post("/v1/completions", self.complete),
            web.post("/v1/embeddings", self.embed),
            web.post("/tokenize", self.tokenize),
            web.post("/reset_prefix_cache", self.reset_prefix_cache),
            web.get("/v1/models", self.models),
            web.get("/version", self.version),
            web.get("/server_info", self.server_info),
            web.get("/health", self.health),
            web.get("/metrics", self.metrics),
        ]

    async def chat(self, request: web.Request) -> web.StreamResponse:
        body = await self._parse(request, Chat)
        body.max_tokens = body.max_completion_tokens or body.max_tokens
        prompt = chat_tokens(body.messages, body.tools)
        return await self._generate(request, body, [(prompt, body.messages[-1].text)], shapes.ChatShape)

    async def complete(self, request: web.Request) -> web.StreamResponse:
        body = await self._parse(request, CompletionBody)
        prompts = [(tokens, "".join(tokens)) for tokens in prompt_tokens(body.prompt)]
        return await self._generate(request, body, prompts, shapes.CompletionShape)

    async def embed(self, request: web.Request) -> web.Response:
        body = await self._parse(request, Embedding)
        prompts = prompt_tokens(body.input)
        for prompt in prompts:
            self._room_after(prompt, None)
        jobs = [self._runner.job(body, prompt, [""]) for prompt in prompts]
        reply_id = f"embd-{secrets.token_hex(8)}"
        async for _ in self._run(request, reply_id, jobs, ["stop"] * len(jobs)):
            pass
        vectors = [_embedding(prompt, body.encoding_format) for prompt in prompts]
        tokens = sum(map(len, prompts))
        return json_reply(
            {
                "id": reply_id,
                "object": "list",
                "model": body.model or self._options.model_name,
                "system_fingerprint": shapes.FINGERPRINT,
                "data": [{"index": i, "object": "embedding", "embedding": v} for i, v in enumerate(vectors)],
                "usage": {"prompt_tokens": tokens, "total_tokens": tokens, "completion_tokens": 0},
            }
        )

    async def tokenize(self, request: web.Request) -> web.Response:
        body = await self._parse(request, Tokenize)
        tokens = chat_tokens(body.messages, body.tools) if body.messages else tokenize(body.prompt)
        ids = [token_id(token) for token in tokens]
        return json_reply({"count": len(ids), "max_model_len": self._options.context_tokens, "tokens": ids})

    async def reset_prefix_cache(self, _: web.Request) -> web.Response:
        if idle := not self._runner.scheduler.running:
            self._runner.scheduler.memory.clear_cache()
        return json_reply({"success": idle})

    async def models(self, _: web.Request) -> web.Response:
        model = {
            "id": self._options.model_name,
            "object": "model",
            "created": int(time.time()),
            "owned_by": "tracetap",
            "root": self._options.profile.name,
            "max_model_len": self._options.context_tokens,
        }
        return json_reply({"object": "list", "data": [model]})

    async def version(self, _: web.Request) -> web.Response:
        return json_reply({"version": shapes.VERSION})

    async def server_info(self, _: web.Request) -> web.Response:
        profile, policy = self._options.profile, type(self._options.policy)
        scheduler = {
            "policy": next((name for name, kind in POLICIES.items() if kind is policy), "custom"),
            "max_num_seqs": profile.slots,
            "max_num_batched_tokens": profile.token_budget,
        }
        return json_reply({"vllm_config": {"scheduler_config": scheduler}})

    async def health(self, _: web.Request) -> web.Response:
        return web.Response()

    async def metrics(self, _: web.Request) -> web.Response:
        page = generate_latest(self._metrics.registry)
        return web.Response(body=page, headers={"content-type": CONTENT_TYPE_LATEST})

    async def _parse[T: RequestBody](self, request: web.Request, kind: type[T]) -> T:
        try:
            body = kind.model_validate_json(await request.read())
        except ValidationError as error:
            fault = error.errors()[0]
            place = ".".join(map(str, ("body", *fault["loc"])))
            raise ApiError(f"{place}: {fault['msg']}", place) from None
        if self._options.model and body.model not in (None, self._options.model):
            raise ApiError(f"The model `{body.model}` does not exist.", "model", 404)
        return body

    def _room_after(self, prompt: Sequence[str], max_tokens: int | None) -> int:
        """How many tokens may follow the prompt."""
        limit = self._options.context_tokens
        if len(prompt) + (max_tokens or 1) > limit:
            raise ApiError(
                f"This model's maximum context length is {limit} tokens. However, the request has "
                f"{len(prompt)} input tokens and asks for {max_tokens or 1} output tokens.",
                "input_tokens",
            )
        return max_tokens or limit - len(prompt)

    async def _generate(
        self,
        request: web.Request,
        body: Generation,
        prompts: Sequence[tuple[list[str], str]],
        shape_type: type[shapes.CompletionShape],
    ) -> web.StreamResponse:
        n = body.n or 1
        if n * len(prompts) > MAX_SEQUENCES:
            raise ApiError(f"One request may ask for at most {MAX_SEQUENCES} sequences.", "n")
        answers: list[SimulatedAnswer] = []
        jobs = []
        for prompt, text in prompts:
            for index in range(n):
                answers.append(compose(body, text, index, self._room_after(prompt, body.max_tokens)))
                jobs.append(self._runner.job(body, prompt, answers[-1].tokens))
        shape = shape_type(body.model or self._options.model_name, request.headers.get("x-request-id"))
        run = self._run(request, shape.id, jobs, [answer.finish_reason for answer in answers])
        if not body.stream:
            async for _ in run:
                pass
            return json_reply(shape.whole(answers, shapes.totals(jobs, n, self._options.reply_metrics)))
        response = web.StreamResponse(headers={"content-type": "text/event-stream; charset=utf-8"})
        sent = [0] * len(jobs)
        with suppress(ConnectionError):  # The client left, and closing `run` aborts its jobs.
            async with aclosing(run):
                await response.prepare(request)
                async for index, tokens in run:
                    await response.write(_events(shape.chunks(index, answers[index], sent[index], tokens)))
                    sent[index] = tokens
            if body.stream_options and body.stream_options.include_usage:
                totals = shapes.totals(jobs, n, self._options.reply_metrics)
                await response.write(_events([shape.usage_chunk(totals)]))
            await response.write_eof(b"data: [DONE]\n\n")
        return response

    async def _run(
        self, request: web.Request, reply_id: str, jobs: Sequence[Job], finish_reasons: Sequence[str]
    ) -> AsyncGenerator[JobProgress]:
        """Run the jobs, and report each one's metrics however it ends."""
        try:
            async with aclosing(self._runner.generate(jobs)) as run:
                async for progress in run:
                    yield progress
        finally:
            for job, reason in zip(jobs, finish_reasons, strict=True):
                self._metrics.observe(job, reason if job.finished else "abort")
                if self._spans and job.finished:
                    self._spans.send(job, reply_id, request.headers)


def json_reply(value: object, status: int = 200) -> web.Response:
    return web.Response(body=orjson.dumps(value), status=status, content_type="application/json")


def _events(chunks: Iterable[shapes.Json]) -> bytes:
    return b"".join(b"data: %b\n\n" % orjson.dumps(chunk) for chunk in chunks)


def _embedding(tokens: Sequence[str], encoding: str | None) -> list[float] | str:
    """Token counts as a unit vector, so that texts which share words lie close together."""
    counts = [0] * EMBEDDING_SIZE
    for token in tokens:
        counts[token_id(token) % EMBEDDING_SIZE] += 1
    vector = [count / math.hypot(*counts) for count in counts]
    return (
        base64.b64encode(struct.pack(f"<{EMBEDDING_SIZE}f", *vector)).decode()
        if encoding == "base64"
        else vector
    )
