"""A real Prometheus scrapes a sidecar, and evaluates every query of the dashboard and every alert."""

import json
import re
import secrets
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest
import yaml

from tests.support.accounts import ask, at_rest, lost, sabotage
from tests.support.processes import TRACETAP, free_port, running, tracetap, wait_for
from tests.support.prometheus import ALERTS, Prometheus, prometheus
from tests.support.servers import Sidecar, sidecar, simulated_engine
from tests.support.tools import ROOT

RULES = {rule["alert"]: rule["expr"] for rule in yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]}
DASHBOARD = json.loads((ROOT / "deploy/grafana/dashboard.json").read_text())
# No known request makes the scrubber fail.
SCRUBBER_BUG = """
    from tracetap_capture.scrub.scanner import Scanner
    find = Scanner.find
    Scanner.find = lambda self, text, *rest: 1 / 0 if text == "trip" else find(self, text, *rest)
"""


@dataclass
class Monitored:
    prometheus: Prometheus
    healthy: Sidecar
    troubled: Sidecar
    config: Path  # the troubled one's

    def chat(self, tap, **body):
        messages = [{"role": "user", "content": "Write to ann@example.org. " + "And go on. " * 20}]
        body = {"model": "m", "messages": messages, "max_tokens": 4, "stream": True} | body
        return self.prometheus.http.post(f"{tap.url}/v1/chat/completions", json=body)

    def provoke(self, alert, action=lambda: None):
        wait_for(lambda: (action(), alert in self.prometheus.alerts("troubled"))[1], alert, timeout=120)


@pytest.fixture(scope="module")
def monitored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("monitoring")
    config, nobody = folder / "config.yaml", f"http://127.0.0.1:{free_port()}"
    config.write_text("s3_url: s3://bucket\nsegment_seconds: 1\ndisk_quota_bytes: 50KB\n")
    dead_ends = {"AWS_ENDPOINT_URL": nobody, "AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test"}
    dead_ends |= {"OTEL_EXPORTER_OTLP_ENDPOINT": nobody, "OTEL_EXPORTER_OTLP_TIMEOUT": "1"}
    bug = sabotage(folder, SCRUBBER_BUG)
    with ExitStack() as stack:
        engine = stack.enter_context(simulated_engine(folder))
        healthy = stack.enter_context(sidecar(folder / "healthy", engine))
        troubled = stack.enter_context(
            sidecar(folder / "troubled", engine, "--config", config, env=dead_ends | bug)
        )
        server = stack.enter_context(prometheus(folder, {"healthy": healthy, "troubled": troubled}))
        yield Monitored(server, healthy, troubled, config)


def test_every_dashboard_query_finds_data(monitored):
    def has_data(expression):
        assert monitored.chat(monitored.healthy).is_success
        expression = re.sub(r"\$(job|instance|model)\b", ".*", expression)
        return monitored.prometheus.query(expression.replace("$__rate_interval", "5m"))

    queries = [target["expr"] for panel in DASHBOARD["panels"] for target in panel.get("targets", [])]
    for variable in DASHBOARD["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        queries.append(f"count by ({label}) ({series})")
    assert len(queries) > 30
    for expression in queries:
        wait_for(lambda expression=expression: has_data(expression), expression)


def test_each_alert_holds_when_its_fault_is_provoked_and_not_before(monitored):
    tap, provoked = monitored.troubled, set()

    def provoke(alert, *action):
        monitored.provoke(alert, *action)
        provoked.add(alert)

    def kill_recorder():
        for child in psutil.Process(tap.process.pid).children():
            with suppress(psutil.NoSuchProcess):  # It was killed the time before, and has just gone.
                child.kill()

    wait_for(
        lambda: len(monitored.prometheus.query("rate(tracetap_scrub_failures_total[5m])")) == 2, "two scrapes"
    )
    provoke("TracetapScrubFailing", lambda: ask(tap, "trip"))
    provoke("TracetapUploadsFailing", lambda: monitored.chat(tap))
    provoke("TracetapSpansUndelivered")
    provoke("TracetapTimingsMissing", lambda: monitored.chat(tap, n=2))
    provoke("TracetapNearQuota", lambda: monitored.chat(tap))
    provoke("TracetapLosingRecords", lambda: monitored.chat(tap))
    settings = monitored.config.read_text()
    monitored.config.write_text(settings + "contnet: none\n")
    provoke("TracetapConfigRejected")
    monitored.config.write_text(settings + "capture: false\n")
    provoke("TracetapCaptureOff")
    provoke("TracetapRecorderDown", kill_recorder)
    provoke("TracetapRecorderRestarted")
    tap.process.kill()
    provoke("TracetapDown")

    # test_brownouts.py has the alerts about traffic. The others need a disk of their own, or a minute.
    elsewhere = ("Requests", "Slo", "DiskLow", "FolderUnwritable", "UploadsBehind")
    assert provoked == {alert for alert in RULES if not alert.removeprefix("Tracetap").startswith(elsewhere)}
    # On a busy machine a scrape can time out, and the disk may really be low.
    assert monitored.prometheus.alerts("healthy") <= {"TracetapDown", "TracetapDiskLow"}


@contextmanager
def small_disk(folder, size):
    """A file system that only tracetap's commands see, so that it is gone however the test ends."""
    (disk := folder / "disk").mkdir()
    script = f"mount -t tmpfs -o size={size} small {disk} && touch {folder}/mounted && exec sleep infinity"
    with (
        running(["unshare", "--mount", "sh", "-c", script], folder / "mount.log") as holder,
        pytest.MonkeyPatch.context() as patch,
    ):
        wait_for((folder / "mounted").exists, "the mount")
        inside = ["nsenter", f"--target={holder.pid}", "--mount", *TRACETAP]
        for module in ("processes", "servers"):
            patch.setattr(f"tests.support.{module}.TRACETAP", inside)
        yield disk


def ask_at_length(tap, words=10_000):
    ask(tap, " ".join(secrets.token_hex(3) for _ in range(words)))


@pytest.mark.full
def test_erasing_by_age_ends_the_alert_on_a_low_disk(tmp_path):
    alert = "TracetapDiskLow"
    with (
        small_disk(tmp_path, "1139M") as disk,  # 1025M above the tenth that is kept free
        simulated_engine(tmp_path, "--speed", "100") as engine,
        sidecar(tmp_path, engine, "--out", disk, "--segment-seconds", "1") as tap,
        prometheus(tmp_path, {"troubled": tap}) as server,
    ):
        monitored = Monitored(server, tap, tap, Path())

        def has_room():
            return monitored.prometheus.query(f"tracetap_disk_free_bytes unless ({RULES[alert]})")

        def erase():
            tracetap("erase", disk, "--older-than", "1s", "--yes", check=False)  # 3 while a segment is open

        wait_for(has_room, "a scrape")
        monitored.provoke(alert, lambda: ask_at_length(tap))
        wait_for(lambda: erase() or has_room(), "the alert's end", timeout=120)


@pytest.mark.full
def test_retention_frees_a_disk_that_is_full_at_the_start(tmp_path):
    with small_disk(tmp_path, "400K") as disk, simulated_engine(tmp_path, "--speed", "100") as engine:
        with sidecar(tmp_path, engine, "--out", disk, "--segment-bytes", "50KB") as tap:
            for words in (10_000, 100):  # The short ones fill the last block.
                enough = lost(tap, "disk_full") + 5
                while lost(tap, "disk_full") < enough:
                    ask_at_length(tap, words)
        with sidecar(tmp_path, engine, "--out", disk, "--retention-days", "0.00001") as tap:
            wait_for(lambda: tap.metric("tracetap_segments_deleted_total", reason="retention"), "retention")
            ask(tap)
            assert at_rest(tap, 1)["written"] == 1


def test_the_runbook_covers_every_alert():
    assert set(re.findall(r"`(Tracetap\w+)`", (ROOT / "docs/runbook.md").read_text())) == set(RULES)
