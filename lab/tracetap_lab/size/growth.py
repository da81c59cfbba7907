"""More traffic of the same kind."""

import math
from array import array
from collections.abc import Sequence
from dataclasses import replace

from tracetap_analysis.closed_loop import Wait
from tracetap_analysis.workload import Request
from tracetap_lab.simulate.traffic import Traffic, scattered

MAX_SHIFT_S = 60.0  # Copies of a run start up to this much later, so that they do not move in step.


def grown(traffic: Traffic, factor: float) -> Traffic:
    """Multiply the traffic. Independent requests arrive faster, and agent runs are copied."""
    if not traffic.waits or factor == 1:
        return traffic.faster(factor)
    names = traffic.run_names()
    runs, common = list(dict.fromkeys(names)), _common_blocks(traffic.requests, names)
    # Runs are taken in a scattered order, so that a partial copy covers the whole trace.
    ranks = {runs[place]: rank for rank, place in enumerate(sorted(range(len(runs)), key=scattered))}
    wanted, most_shift_s = max(1, round(factor * len(runs))), min(MAX_SHIFT_S, traffic.span_s / 10)
    entries = sorted(
        (request.arrival_s + most_shift_s * scattered(copy), copy, index)
        for index, request in enumerate(traffic.requests)
        for copy in range(math.ceil((wanted - ranks[names[index]]) / len(runs)))
    )
    places = {(copy, index): place for place, (_, copy, index) in enumerate(entries)}
    requests = [_copied(traffic.requests[index], at_s, copy, common) for at_s, copy, index in entries]
    waits = {
        place: Wait(tuple(places[copy, earlier] for earlier in wait.requests), wait.client_s)
        for (copy, index), place in places.items()
        if (wait := traffic.waits.get(index))
    }
    copies = range(math.ceil(wanted / len(runs)))
    tops = {f"{session}/{copy}": f"{top}/{copy}" for session, top in traffic.runs.items() for copy in copies}
    return replace(traffic, requests=requests, waits=waits, runs=tops)


def _common_blocks(requests: Sequence[Request], runs: Sequence[str | int]) -> set[int]:
    """Blocks that several runs send, such as a system prompt. The copies share these too."""
    first_run: dict[int, str | int] = {}
    pairs = zip(requests, runs, strict=True)
    return {block for one, run in pairs for block in one.blocks if first_run.setdefault(block, run) != run}


def _copied(request: Request, arrival_s: float, copy: int, common: set[int]) -> Request:
    def renamed(blocks: Sequence[int]) -> Sequence[int]:
        return (
            array("Q", [block if block in common else block ^ copy << 40 for block in blocks])
            if copy
            else blocks
        )

    return request._replace(
        arrival_s=arrival_s,
        session=request.session and f"{request.session}/{copy}",
        recovered_session=request.recovered_session and f"{request.recovered_session}/{copy}",
        blocks=renamed(request.blocks),
        reply_blocks=renamed(request.reply_blocks),
    )
