"""A target for replay that notes what it is asked, and a way to run replay and stress in this process."""

import asyncio
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass, field

import orjson
from aiohttp import web

from tests.support.records import make_record
from tracetap_lab.replay.arrivals import replay
from tracetap_lab.replay.experiment import ReplayData
from tracetap_lab.replay.options import ReplayOptions, StressOptions
from tracetap_lab.replay.stress import stress
from tracetap_store.data import read
from tracetap_store.jsonl import write_records

MODEL = "m"


@dataclass
class Asked:
    body: dict
    headers: dict
    arrived_at: float
    path: str = ""
    ended_at: float | None = None

    @property
    def texts(self):
        if "messages" in self.body:
            return [str(m["content"]) for m in self.body["messages"]]
        prompt = self.body.get("prompt", [])
        return prompt if isinstance(prompt, list) else [prompt]

    @property
    def is_streamed(self):
        return self.body.get("stream", self.path.startswith("/api"))

    @property
    def words(self):
        return " ".join(self.texts).split()


@dataclass
class FakeTarget:
    """A word is a token. `before(request, asked)` may wait, and may return a reply of its own."""

    owner: str = "someone"
    before: object = None
    routes: dict = field(default_factory=dict)  # further GET paths, to their JSON
    other_apis: tuple = ()  # paths that it serves beside chat, completions and embeddings
    key: str | None = None
    url: str = ""
    asked: list = field(default_factory=list)
    in_flight: int = 0
    most_in_flight: int = 0

    async def handle(self, request):
        if self.key and request.headers.get("authorization") != f"Bearer {self.key}":
            return web.Response(status=401)
        routes = {"/v1/models": {"data": [{"id": MODEL, "owned_by": self.owner}]}} | self.routes
        if routes.get(request.path):
            return web.json_response(routes[request.path])
        if request.path == "/v1/embeddings":
            self.asked.append(Asked(await request.json(), dict(request.headers), time.monotonic()))
            return web.json_response({"data": []})
        if not request.path.endswith(("/completions", *self.other_apis)):
            return web.Response(status=404)
        asked = Asked(await request.json(), dict(request.headers), time.monotonic(), request.path)
        if "x-tracetap-opt-out" in request.headers:  # a probe
            status = 200 if asked.body["model"] == MODEL else 404
            return web.json_response({"usage": {"prompt_tokens": len(asked.words)}}, status=status)
        self.asked.append(asked)
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            own = await self.before(request, asked) if self.before else None
            return self._reply(asked) if own is None else own
        finally:
            self.in_flight -= 1
            asked.ended_at = time.monotonic()

    def _reply(self, asked):
        tokens = asked.body.get("max_tokens", 1) if asked.body.get("ignore_eos") else 1
        text = " ".join([f"live{self.asked.index(asked)}"] * tokens)
        choice = {"index": 0, "delta": {"content": text}, "text": text, "finish_reason": "length"}
        usage = {"prompt_tokens": len(asked.words), "completion_tokens": tokens}
        if not asked.is_streamed:
            choice["message"] = choice.pop("delta")
            return web.json_response({"choices": [choice], "usage": usage})
        event = orjson.dumps({"choices": [choice], "usage": usage})
        return web.Response(body=b"data: %b\n\ndata: [DONE]\n\n" % event, content_type="text/event-stream")


@contextmanager
def fake_target(tls=None, **behaviour):
    target, loop = FakeTarget(**behaviour), asyncio.new_event_loop()
    app = web.Application(client_max_size=2**26)
    app.router.add_route("*", "/{path:.*}", target.handle)
    runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
    loop.run_until_complete(runner.setup())
    loop.run_until_complete(web.TCPSite(runner, "127.0.0.1", 0, backlog=1024, ssl_context=tls).start())
    target.url = f"{'https' if tls else 'http'}://127.0.0.1:{runner.addresses[0][1]}"
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        yield target
    finally:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


def chat(order, *texts, reply="fine", at_s=None, **fields):
    """A record with text: `texts` alternate between user and assistant."""
    messages = [{"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate(texts)]
    prompt, at_s = len(" ".join(texts).split()), order / 100 if at_s is None else at_s
    record = make_record(
        order, at_s, prompt, len(reply.split()), messages=messages, **{"model": MODEL} | fields
    )
    record["completion"]["content"] = reply
    return record


@dataclass
class Played:
    outcome: object
    records: list

    @property
    def data(self):
        return self.outcome.report.data

    @property
    def notes(self):
        return {note.kind: f"{note.text} {note.cure}" for note in self.outcome.report.notes}


def play(folder, records, *targets, command="replay", **options):
    """Run a command on records, or on DATA, and read its results back."""
    number = len(list(folder.glob("run-*")))
    if isinstance(records, list):
        write_records(path := folder / f"data-{number}.jsonl", records)
        records = path
    run, kind = (replay, ReplayOptions) if command == "replay" else (stress, StressOptions)
    urls = [getattr(target, "url", target) for target in targets]
    outcome = run(ReplayData.of(records), urls, kind.parse(options), folder / f"run-{number}")
    return Played(outcome, list(read(outcome.folder)))
