"""`tracetap replay`: send requests on their recorded schedule, or search for the highest speed."""

import math
import secrets
import shlex
import time
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import takewhile
from pathlib import Path

from tracetap_analysis.reports import Note, Report, Table
from tracetap_analysis.slo import Slo
from tracetap_lab.replay import notes
from tracetap_lab.replay.apis import fallback_writer
from tracetap_lab.replay.experiment import Experiment, ReplayData, RunResult
from tracetap_lab.replay.find_speed import Step, next_speed, speed_report
from tracetap_lab.replay.options import Options, ReplayOptions
from tracetap_lab.replay.orders import RawReply
from tracetap_lab.replay.planning import PlannedRequest, Planner, TargetSet
from tracetap_lab.replay.requests import RecordedRequest
from tracetap_lab.replay.results import ReplayRecorder, Results, parsed_reply
from tracetap_lab.replay.runner import IndependentRequests, Runner, open_runner
from tracetap_lab.replay.schedule import Playlist, RunTimes, Schedule
from tracetap_lab.replay.selection import ContextScaler, Survey, select
from tracetap_record.errors import TracetapError
from tracetap_record.progress import Progress, no_progress
from tracetap_record.record import Record

# The warm-up: small generated requests that share nothing with the records, at a quarter of its mean rate.
WARMUP_SHARE = 0.25
WARMUP_MIN_PER_S, WARMUP_MAX_PER_S = 1, 20
WARMUP_PROMPT_TOKENS, WARMUP_OUTPUT_TOKENS = 64, 16
WARMUP_IN_FLIGHT = 4
MIN_STEP_REQUESTS = 10
FIRST_STEP_PER_S = 1  # the mean rate at which the search for a speed starts


def replay(
    load: ReplayData,
    targets: Sequence[str],
    options: ReplayOptions | None = None,
    out: Path | None = None,
    progress: Progress = no_progress,
) -> RunResult:
    options = options or ReplayOptions()
    experiment, survey = Experiment("replay", load, targets, options, out, progress), Survey()
    _check_targets(experiment, options)
    progress("Reading the requests", 0, None)
    with closing(Playlist(select(load.records, options, survey, experiment.context_tokens))) as playlist:
        run = _Replay(experiment, options, playlist, survey)
        with open_runner(options.timeout) as runner:
            run.warm_up(runner)
            return run.find_speed(runner) if options.find_speed else run.play_once(runner)


class _ScheduledRequests:
    """Plans each request when the schedule makes it due."""

    def __init__(self, playlist: Playlist, schedule: Schedule, planner: Planner, salt: str | None) -> None:
        self._playlist, self._schedule, self._planner, self._salt = playlist, schedule, planner, salt
        self.next_due_s = schedule.next_due_s

    def take(self) -> PlannedRequest:
        due_s = self._schedule.next_due_s() or 0
        number, turn_wait_s = self._schedule.take()
        planned = self._planner.plan(
            self._playlist[number], self._salt, waited=number in self._playlist.waits
        )
        planned.number, planned.due, planned.turn_wait_s = number, due_s, turn_wait_s
        return planned

    def ended(self, planned: PlannedRequest, raw: RawReply, at_s: float) -> None:
        has_failed = raw.ending != "complete" or (raw.status or 0) >= 400
        if planned.number in self._playlist.waiting_for and not has_failed:
            reply = parsed_reply(planned, raw)
            if not (has_failed := bool(reply.error)):
                planned.conversation.note_reply(planned.turn, reply.completion, planned.output_tokens)
        self._schedule.ended(planned.number, at_s, has_failed)


class _Replay:
    def __init__(
        self, experiment: Experiment, options: ReplayOptions, playlist: Playlist, survey: Survey
    ) -> None:
        self._experiment, self._options, self._playlist, self._survey = experiment, options, playlist, survey
        if options.as_recorded and survey.without_text == survey.requests:
            raise TracetapError(
                "--as-recorded needs the prompts' text, and these records have none. Capture with "
                "text, or leave the flag out to replay the load."
            )
        if options.priority == "record" and not survey.with_priority:
            raise TracetapError("No record holds a priority. Use --priority input or --priority output.")
        if options.find_speed and not survey.span_s:
            raise TracetapError("All requests arrive at once, so speed changes nothing. Use: tracetap stress")
        if options.find_speed and "speed" not in options.model_fields_set:
            first_speed = FIRST_STEP_PER_S * survey.span_s / survey.requests
            experiment.options = self._options = options.model_copy(update={"speed": first_speed})
        self._scaler = ContextScaler(options.max_context or survey.longest_tokens, survey.longest_tokens)
        generates = bool(survey.without_text or self._scaler.is_needed) and not options.completions
        self._target_set = TargetSet.prepare(
            experiment.targets, survey.models, survey.apis, options.model, generates
        )
        self._recorder = ReplayRecorder(self._target_set)
        self._folder = experiment.begin(self._target_set)
        self._warmed = 0

    def warm_up(self, runner: Runner) -> None:
        options, survey = self._options, self._survey
        rate = WARMUP_SHARE * options.speed * survey.requests / max(survey.span_s, 1)
        rate = min(max(rate, WARMUP_MIN_PER_S), WARMUP_MAX_PER_S)
        planner, nonce = Planner(self._target_set, Options(**options.model_dump())), secrets.token_hex(8)
        endpoint = min(fallback_writer(api).path for api in survey.apis)

        def requests() -> Iterator[PlannedRequest]:
            # A slow target gets fewer requests, not a longer warm-up.
            end = time.monotonic() + options.warmup
            for number in takewhile(
                lambda _: time.monotonic() < end, range(math.ceil(options.warmup * rate))
            ):
                self._experiment.progress("Warming up", number / rate, options.warmup)
                planned = planner.plan(_warmup_request(f"{nonce}-{number}", endpoint))
                planned.due = number / rate
                self._warmed += 1
                yield planned

        if options.warmup:
            runner.at_times(IndependentRequests(requests()), lambda *_: None, limit=WARMUP_IN_FLIGHT)

    def play_once(self, runner: Runner) -> RunResult:
        options = self._options
        schedule = Schedule(self._playlist, options.speed, self._survey.requests, options.sessions)
        results = self._play(runner, self._folder, schedule, options.speed, is_cold=options.cold)
        title = f"Replay of {self._experiment.load.name} at {options.speed:g}× speed"
        title += ", as recorded" * options.as_recorded
        title += f", {options.sessions:,} at a time" if options.sessions else ""
        report = results.overview.report(title, options.gpus)
        lag = results.overview.total.values["send_lag_ms"]
        report.headline["p99 send lag (ms)"] = lag.at(99)
        report.notes = notes.about_results([results], self._target_set, compare_cache=True) + report.notes
        report.data |= notes.fidelity_data(results)
        _add_run_times(report, schedule.run_times)
        if options.as_recorded:
            report.notes = [note for note in report.notes if note.kind != "lengths_not_forced"]
            command = shlex.join(
                ["tracetap", "compare", self._experiment.load.sources[0], str(self._folder), "--check"]
            )
            report.notes.append(Note("To judge the replies, run:", command, "next_step"))
        return self._end(report, [results], runner)

    def find_speed(self, runner: Runner) -> RunResult:
        options, survey, steps = self._options, self._survey, list[Step]()
        speed: float | None = options.speed
        while speed and not runner.is_interrupted:
            speed = float(f"{speed:.3g}")
            folder = self._folder / f"step-{len(steps) + 1:02}"
            count = bisect_right(self._playlist.offsets_s, options.step_seconds * speed)
            count = min(max(count, MIN_STEP_REQUESTS), survey.requests)
            results = self._play(runner, folder, Schedule(self._playlist, speed, count), speed, is_cold=True)
            played_s = self._playlist.offsets_s[count - 1]
            self._experiment.describe_part(
                results, speed=speed, duration=played_s + 0.001, cold=True, find_speed=False
            )
            if not runner.is_interrupted:
                steps.append(Step(speed, played_s, results))
                speed = next_speed(steps, survey.span_s)
        report = speed_report(f"Highest speed for {self._experiment.load.name}", steps, survey.span_s)
        report.notes += notes.about_results([s.results for s in steps if s.is_sustained], self._target_set)
        return self._end(report, [step.results for step in steps], runner)

    def _play(
        self, runner: Runner, folder: Path, schedule: Schedule, speed: float, *, is_cold: bool
    ) -> Results:
        experiment, options = self._experiment, self._options
        planner = Planner(self._target_set, options, self._scaler)
        total = None if options.find_speed else self._survey.requests

        def show(done: int) -> None:
            experiment.progress(f"Replaying at {speed:g}×", done, total)

        with Results(self._recorder, folder, Slo.parse(options.slo), show) as results:
            salt = secrets.token_hex(8) if is_cold else None
            runner.at_times(_ScheduledRequests(self._playlist, schedule, planner, salt), results.add)
        return results

    def _end(self, report: Report, parts: list[Results], runner: Runner) -> RunResult:
        survey = self._survey
        report.notes = (
            notes.about_interruption(runner)
            + report.notes
            + notes.about_selection(survey, self._options, self._scaler, self._experiment.context_tokens)
            + notes.about_models(survey.models, self._target_set, self._options)
        )
        hidden = ("models", "apis", "first_s", "last_s")
        selection = {name: getattr(survey, name) for name in survey.__slots__ if name not in hidden}
        report.data |= {"selection": selection, "warmup_requests": self._warmed}
        return self._experiment.end(
            report, parts, runner.is_interrupted, selection=selection, unfinished=runner.unfinished
        )


def _check_targets(experiment: Experiment, options: ReplayOptions) -> None:
    for target in experiment.targets:
        if options.priority and target.engine and target.abilities.priority_sign is None:
            raise TracetapError(f"{target.engine.name} has no priority scheduling. Leave out --priority.")
        if options.as_recorded and options.cold and not target.abilities.has_cache_salt:
            raise TracetapError(
                f"On {target.url}, --cold changes the prompts, so it cannot go with --as-recorded. "
                "Restart the engine to empty its cache."
            )


def _add_run_times(report: Report, times: RunTimes) -> None:
    summaries = {"replayed": times.replayed_s.summary(), "recorded": times.recorded_s.summary()}
    report.data["run_time_s"] = summaries | {"failed": times.failed}
    if not times.replayed_s.count:
        return
    report.headline["p50 time for a whole run (s)"] = summaries["replayed"]["p50"]
    names = ("count", "mean", "p50", "p95", "max")
    rows = [
        [side, *(summary[name] for name in names)] for side, summary in summaries.items() if summary["count"]
    ]
    caption = "A run is a session with its sub-agents, from its first request to its last reply."
    if times.failed:
        caption += f" Runs with a failed request are left out: {times.failed:,}."
    report.tables.insert(0, Table("Time for a whole run (s)", ["", "runs", *names[1:]], rows, caption))


def _warmup_request(name: str, endpoint: str | None) -> RecordedRequest:
    record = Record(request_id=name, timestamp="", arrival_order=0, endpoint=endpoint)
    return RecordedRequest(
        record, 0, None, False, WARMUP_PROMPT_TOKENS, WARMUP_OUTPUT_TOKENS, is_estimated=False
    )
