"""`tracetap replay`: DATA at its own arrival times, and the search for the highest speed."""

import math
import secrets
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from itertools import takewhile
from pathlib import Path

from tracetap_analysis.reports import Report
from tracetap_analysis.slo import Slo
from tracetap_lab.replay import notes
from tracetap_lab.replay.experiment import Experiment, Load, Outcome
from tracetap_lab.replay.find_speed import Step, next_speed, speed_report
from tracetap_lab.replay.jobs import Fleet, Job, JobMaker
from tracetap_lab.replay.options import ReplayOptions
from tracetap_lab.replay.requests import Request
from tracetap_lab.replay.results import Recorder, Results
from tracetap_lab.replay.runner import Runner, open_runner
from tracetap_lab.replay.selection import Squeeze, select, survey_of
from tracetap_record.errors import TracetapError
from tracetap_record.progress import Progress, no_progress
from tracetap_record.record import Record

# The warm-up: small generated requests that share nothing with DATA, at a quarter of its mean rate.
WARMUP_SHARE = 0.25
WARMUP_MIN_PER_S, WARMUP_MAX_PER_S = 1, 20
WARMUP_PROMPT_TOKENS, WARMUP_OUTPUT_TOKENS = 64, 16
WARMUP_IN_FLIGHT = 4
MIN_STEP_REQUESTS = 10
FIRST_STEP_PER_S = 1  # the mean rate at which the search for a speed starts


def replay(
    load: Load,
    targets: Sequence[str],
    options: ReplayOptions | None = None,
    out: Path | None = None,
    progress: Progress = no_progress,
) -> Outcome:
    options = options or ReplayOptions()
    session = _Replay(Experiment("replay", load, targets, options, out, progress), options)
    with open_runner(options.timeout) as runner:
        session.warm_up(runner)
        return session.find_speed(runner) if options.find_speed else session.play_once(runner)


class _Replay:
    def __init__(self, experiment: Experiment, options: ReplayOptions) -> None:
        self._experiment, self._options = experiment, options
        _check_priority(experiment, options)
        experiment.progress("Reading the load", 0, None)
        self._survey = survey = survey_of(experiment.load.records, options, experiment.context_tokens)
        if options.priority == "record" and not survey.with_priority:
            raise TracetapError("No record holds a priority. Use --priority input or --priority output.")
        if options.find_speed and not survey.span_s:
            raise TracetapError("All requests arrive at once, so speed changes nothing. Use: tracetap stress")
        if options.find_speed and "speed" not in options.model_fields_set:
            first_speed = FIRST_STEP_PER_S * survey.span_s / survey.requests
            experiment.options = self._options = options.model_copy(update={"speed": first_speed})
        self._squeeze = Squeeze(options.max_context or survey.longest_tokens, survey.longest_tokens)
        generates = bool(survey.without_text or self._squeeze.is_needed) and not options.completions
        self._fleet = Fleet.settle(experiment.targets, survey.models, options.model, generates)
        self._recorder = Recorder(self._fleet)
        self._folder = experiment.begin(self._fleet)
        self._warmed = 0
        self._played_s = 0.0  # how far into the load the last schedule went

    def warm_up(self, runner: Runner) -> None:
        options, survey = self._options, self._survey
        rate = WARMUP_SHARE * options.speed * survey.requests / max(survey.span_s, 1)
        rate = min(max(rate, WARMUP_MIN_PER_S), WARMUP_MAX_PER_S)
        maker, nonce = JobMaker(self._fleet, options), secrets.token_hex(8)
        endpoint = min((wanted.endpoint or "" for wanted in survey.models), default=None)

        def jobs() -> Iterator[Job]:
            end = time.monotonic() + options.warmup  # A slow target gets fewer, not a longer warm-up.
            for number in takewhile(
                lambda _: time.monotonic() < end, range(math.ceil(options.warmup * rate))
            ):
                self._experiment.progress("Warming up", number / rate, options.warmup)
                job = maker.job(_warmup_request(f"{nonce}-{number}", endpoint))
                job.due = number / rate
                self._warmed += 1
                yield job

        if options.warmup:
            runner.at_times(maker, jobs(), lambda *_: None, limit=WARMUP_IN_FLIGHT)

    def play_once(self, runner: Runner) -> Outcome:
        options = self._options
        results = self._play(runner, self._folder, options.speed, math.inf, is_cold=options.cold)
        title = f"Replay of {self._experiment.load.name} at {options.speed:g}× speed"
        report = results.overview.report(title, options.gpus)
        lag = results.overview.total.values["send_lag_ms"]
        report.headline["p99 send lag (ms)"] = lag.at(99)
        report.notes = notes.about_results([results], self._fleet, compare_cache=True) + report.notes
        report.data |= notes.fidelity_data(results)
        return self._end(report, [results], runner)

    def find_speed(self, runner: Runner) -> Outcome:
        options, survey, steps = self._options, self._survey, list[Step]()
        speed: float | None = options.speed
        while speed and not runner.is_interrupted:
            speed = float(f"{speed:.3g}")
            folder = self._folder / f"step-{len(steps) + 1:02}"
            results = self._play(runner, folder, speed, options.step_seconds, is_cold=True)
            played_s = self._played_s
            self._experiment.describe_part(
                results, speed=speed, duration=played_s + 0.001, cold=True, find_speed=False
            )
            if not runner.is_interrupted:
                steps.append(Step(speed, played_s, results))
                speed = next_speed(steps, survey.span_s)
        report = speed_report(f"Highest speed for {self._experiment.load.name}", steps, survey.span_s)
        report.notes += notes.about_results([s.results for s in steps if s.is_sustained], self._fleet)
        return self._end(report, [step.results for step in steps], runner)

    def _play(self, runner: Runner, folder: Path, speed: float, seconds: float, *, is_cold: bool) -> Results:
        experiment, options = self._experiment, self._options
        maker = JobMaker(self._fleet, options, self._squeeze, options.priority)
        requests = select(experiment.load.records, options)
        total = None if options.find_speed else self._survey.requests

        def show(done: int) -> None:
            experiment.progress(f"Replaying at {speed:g}×", done, total)

        with Results(self._recorder, folder, Slo.parse(options.slo), show) as results:
            salt = secrets.token_hex(8) if is_cold else None
            runner.at_times(maker, self._schedule(maker, requests, speed, seconds, salt), results.add)
        return results

    def _schedule(
        self, maker: JobMaker, requests: Iterable[Request], speed: float, seconds: float, salt: str | None
    ) -> Iterator[Job]:
        for number, request in enumerate(requests):
            offset_s = request.arrival_s - self._survey.first_s
            if offset_s / speed > seconds and number >= MIN_STEP_REQUESTS:
                return
            job, self._played_s = maker.job(request, salt), offset_s
            job.due = offset_s / speed
            yield job

    def _end(self, report: Report, parts: list[Results], runner: Runner) -> Outcome:
        survey = self._survey
        report.notes = (
            notes.about_interruption(runner)
            + report.notes
            + notes.about_selection(survey, self._options, self._squeeze, self._experiment.context_tokens)
            + notes.about_models(survey.models, self._fleet, self._options)
        )
        selection = {k: v for k, v in asdict(survey).items() if k not in ("models", "first_s", "last_s")}
        report.data |= {"selection": selection, "warmup_requests": self._warmed}
        return self._experiment.end(
            report, parts, runner.is_interrupted, selection=selection, unfinished=runner.unfinished
        )


def _check_priority(experiment: Experiment, options: ReplayOptions) -> None:
    for target in experiment.targets:
        if options.priority and target.engine and target.abilities.priority_sign is None:
            raise TracetapError(f"{target.engine.name} has no priority scheduling. Leave out --priority.")


def _warmup_request(name: str, endpoint: str | None) -> Request:
    record = Record(request_id=name, timestamp="", arrival_order=0, endpoint=endpoint)
    return Request(record, 0, None, False, WARMUP_PROMPT_TOKENS, WARMUP_OUTPUT_TOKENS, is_estimated=False)
