"""An hour of invented traffic as a capture folder. Its timings and cache hits come from the simulator."""

import random
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import cast

import orjson

from tracetap_analysis.closed_loop import Wait
from tracetap_analysis.workload import Request, Workload, block_ids
from tracetap_capture.prefix import BLOCK_BYTES, PrefixHasher
from tracetap_capture.scrub import Scrubber
from tracetap_capture.settings.scrub import ScrubSettings
from tracetap_lab.demo.live_users import MODEL
from tracetap_lab.demo.teams import BURSTING_TEAM, BYTES_PER_TOKEN, InventedCall, invent_calls
from tracetap_lab.profile import load_profile
from tracetap_lab.scheduler.core import Scheduler
from tracetap_lab.scheduler.job import Job
from tracetap_lab.simulate import results
from tracetap_lab.simulate.cluster import Cluster, play
from tracetap_lab.simulate.traffic import Traffic
from tracetap_record import fields
from tracetap_record.keys import Keys, load_keys
from tracetap_record.progress import Progress, no_progress, tracked
from tracetap_record.record import Completion, Record, ServerMetrics
from tracetap_record.transcript import turn_text
from tracetap_store.jsonl import replacing
from tracetap_store.manifest import Counts, EngineFacts, Manifest
from tracetap_store.open_format import Line
from tracetap_store.segment_format import SEALED, instance_of, new_stem, write_timed_lines
from tracetap_store.store import FolderStore, Segment

REPLICAS, SLOTS, KV_TOKENS = 3, 8, 120_000
NOTICE = "Invented traffic. Its timings come from a model of an engine, and were not measured."
_DURATION_S = 3600
_BURST_S = (2100, 2400)
_SEGMENT_S = 900
_INSTANCE_PREFIX = "invented-"


@dataclass(frozen=True, slots=True)
class DemoCapture:
    folder: Path
    requests: int
    start_s: float
    incident_s: tuple[float, float]
    """From when to when `incident_team` sent too much, in Unix time."""
    incident_team: str = BURSTING_TEAM


def write_demo_capture(
    folder: Path, progress: Progress = no_progress, *, end_s: float | None = None, seed: int = 0
) -> DemoCapture:
    """Write the hour before `end_s` (by default, before now), in place of any that was written earlier."""
    start_s = ((end_s or time.time()) - _DURATION_S) // 60 * 60 - 60
    keys, calls = load_keys(), invent_calls(_DURATION_S, _BURST_S, seed)
    drafts = list(_drafts(calls, keys, progress))
    records = list(_timed(calls, drafts, start_s))
    folder.mkdir(parents=True, exist_ok=True)
    store = FolderStore(folder)
    for segment in store.segments():
        if (instance_of(segment.name) or "").startswith(_INSTANCE_PREFIX):
            store.delete(segment)
    _write_segments(store, records, keys, progress)
    return DemoCapture(folder, len(records), start_s, (start_s + _BURST_S[0], start_s + _BURST_S[1]))


def simulate_with_load(workload: Workload, cluster: Cluster) -> Iterator[Record]:
    """The simulator's records, each with the load that its replica had when it arrived."""
    loads: dict[str, ServerMetrics] = {}

    def note_load(job: Job, scheduler: Scheduler) -> None:
        loads[workload.requests[job.index].request_id] = {
            "running": len(scheduler.running),
            "waiting": len(scheduler.waiting),
            "kv_cache_usage": round(min(1, scheduler.memory.used_tokens / cluster.profile.kv_capacity), 4),
        }

    phases = play(Traffic.of(workload), cluster, on_arrival=note_load)
    for record in results.records(workload, phases, "fcfs"):
        metrics, load = fields.server_metrics(record), loads[record["request_id"]]
        metrics.update(load)
        metrics["source"] = (metrics["source"] or {}) | dict.fromkeys(load, "simulated")
        yield record


def _drafts(calls: Sequence[InventedCall], keys: Keys, progress: Progress) -> Iterator[Record]:
    """What a sidecar would record of each call, apart from its timings and token counts."""
    hasher, scrubber, draw = (
        PrefixHasher(keys),
        Scrubber(keys, ScrubSettings.model_validate({})),
        random.Random(0),
    )
    for number, call in enumerate(tracked(calls, progress, "Inventing traffic", len(calls))):
        answer = cast(Completion, {name: value for name, value in call.reply.items() if name != "role"})
        answer["finish_reason"] = "tool_calls" if "tool_calls" in answer else "stop"
        record: Record = {
            "request_id": f"demo_{number:05}",
            "timestamp": "",
            "arrival_order": 0,
            "trace_id": f"{draw.getrandbits(128):032x}",
            "key_id": keys.key_id,
            "client": {
                "api_key_hash": keys.hash("api_key", f"demo-{call.team}"),
                "user_hash": call.user and keys.hash("user", call.user),
            },
            "labels": {"team": call.team},
            "session_id": keys.hash("session", call.session),
            "parent_session_id": call.parent_session and keys.hash("session", call.parent_session),
            "scenario": call.scenario,
            "model": MODEL,
            "endpoint": "/v1/chat/completions",
            "api": "chat",
            "stream": True,
            "status": 200,
            "messages": [message.copy() for message in call.messages],
            "tools": call.tools,
            "completion": answer,
        }
        hasher.annotate(record)
        if call.team == "support":  # Only these conversations contain personal details.
            scrubber.record(record)
        yield record


def _timed(calls: Sequence[InventedCall], drafts: Sequence[Record], start_s: float) -> Iterator[Record]:
    """Run the calls through the simulator, and add what it says to their records."""
    places = {call: place for place, call in enumerate(calls)}
    waits = {
        places[call]: Wait(tuple(places[earlier] for earlier in call.after), call.client_s)
        for call in calls
        if call.after
    }
    workload = Workload("demo", list(map(_request, calls, drafts)), start_s, waits=waits)
    profile = load_profile().but(slots=SLOTS, kv_tokens=KV_TOKENS)
    by_id, arrivals = {draft["request_id"]: draft for draft in drafts}, Counter[str]()
    for simulated in simulate_with_load(workload, Cluster(profile, replicas=REPLICAS)):
        draft = by_id[simulated["request_id"]]
        instance = f"{_INSTANCE_PREFIX}{(simulated['engine'] or {})['replica']}"
        record = simulated | draft
        record["timestamp"], record["instance"] = simulated["timestamp"], instance
        record["arrival_order"] = arrivals[instance]
        record["completion"] = (draft["completion"] or {}) | {"usage": fields.usage(simulated)}
        arrivals[instance] += 1
        yield record


def _request(call: InventedCall, draft: Record) -> Request:
    prefix = draft["prefix"] or {}
    reply_bytes = len((turn_text(call.reply) + (call.reply.get("reasoning") or "")).encode())
    return Request(
        call.start_s,
        (prefix["length"] or 0) // BYTES_PER_TOKEN + 1,
        reply_bytes // BYTES_PER_TOKEN + 1,
        draft["request_id"],
        session=call.session,
        blocks=block_ids(prefix["hashes"]),
        reply_blocks=block_ids(prefix["reply_hashes"]),
        block_tokens=BLOCK_BYTES // BYTES_PER_TOKEN,
    )


def _write_segments(store: FolderStore, records: Sequence[Record], keys: Keys, progress: Progress) -> None:
    """As one sidecar for each replica would."""
    segments: defaultdict[tuple[str, int], list[Record]] = defaultdict(list)
    for record in sorted(records, key=fields.ended_s):
        segments[record["instance"] or "", int(fields.ended_s(record) // _SEGMENT_S)].append(record)
    for number, ((instance, _), members) in enumerate(segments.items()):
        progress("Writing", number, len(segments))
        opened = datetime.fromtimestamp(fields.ended_s(members[0]), UTC)
        name = new_stem(opened, instance, number) + SEALED
        path = store.folder / name
        path.parent.mkdir(exist_ok=True)
        with replacing(path) as file:
            contents = write_timed_lines(file, (Line(orjson.dumps(one), one["timestamp"]) for one in members))
        manifest = Manifest(
            segment=path.name,
            instance=instance,
            counts=Counts(seen=len(members), written=len(members)),
            content="scrubbed",
            sample_rate=1,
            key_id=keys.key_id,
            engine=EngineFacts(name="tracetap", settings={"slots": SLOTS, "kv_tokens": KV_TOKENS}),
        )
        store.write_manifest(Segment(name, contents.size_bytes), contents.describe(manifest))
