"""A real Prometheus scrapes a sidecar, and evaluates every query of the dashboard and every alert."""

import json
import re
import shutil
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil
import pytest
import yaml

from tests.support.processes import free_port, running, wait_for
from tests.support.servers import Sidecar, sidecar, simulated_engine
from tests.support.tools import ROOT, program

ALERTS = ROOT / "helm/tracetap/files/alerts.yaml"
RULES = {rule["alert"]: rule["expr"] for rule in yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]}
DASHBOARD = json.loads((ROOT / "deploy/grafana/dashboard.json").read_text())
# No request makes the scrubber fail, and the disk is not ours to fill.
UNPROVOKED = {"TracetapScrubFailing", "TracetapDiskLow"}


@dataclass
class Monitored:
    prometheus: str
    healthy: Sidecar
    troubled: Sidecar
    config: Path  # the troubled one's
    http: httpx.Client

    def query(self, expression):
        reply = self.http.get(f"{self.prometheus}/api/v1/query", params={"query": expression}).json()
        assert reply["status"] == "success", reply
        return [sample for sample in reply["data"]["result"] if sample["value"][1] != "NaN"]

    def alerts(self, tap):
        """The names of the alerts whose condition holds, whether or not it has held for long enough."""
        alerts = self.http.get(f"{self.prometheus}/api/v1/alerts").json()["data"]["alerts"]
        ours = [alert for alert in alerts if tap.admin.endswith(alert["labels"]["instance"])]
        assert all("<error" not in alert["annotations"]["summary"] for alert in ours)
        return {alert["labels"]["alertname"] for alert in ours}

    def chat(self, tap, **body):
        messages = [{"role": "user", "content": "Write to ann@example.org. " + "And go on. " * 20}]
        body = {"model": "m", "messages": messages, "max_tokens": 4, "stream": True} | body
        return self.http.post(f"{tap.url}/v1/chat/completions", json=body)

    def provoke(self, alert, action=lambda: None):
        wait_for(lambda: (action(), alert in self.alerts(self.troubled))[1], alert, timeout=120)


def prometheus_command(folder, port, taps):
    """With the Compose file's config, made quicker and pointed at these sidecars."""
    config = yaml.safe_load((ROOT / "deploy/prometheus.yaml").read_text())
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    targets = [tap.admin.removeprefix("http://") for tap in taps]
    config["scrape_configs"][0]["static_configs"] = [{"targets": targets}]
    (folder / "prometheus.yaml").write_text(yaml.safe_dump(config))
    shutil.copy(ALERTS, folder)
    flags = [f"--config.file={folder}/prometheus.yaml", f"--storage.tsdb.path={folder}/tsdb"]
    return [program("prometheus", "deploy"), *flags, f"--web.listen-address=127.0.0.1:{port}"]


@pytest.fixture(scope="module")
def monitored(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("monitoring"), free_port()
    config, nobody = folder / "config.yaml", f"http://127.0.0.1:{free_port()}"
    config.write_text("s3_url: s3://bucket\nsegment_seconds: 1\ndisk_quota_bytes: 50KB\n")
    dead_ends = {"AWS_ENDPOINT_URL": nobody, "AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test"}
    dead_ends |= {"OTEL_EXPORTER_OTLP_ENDPOINT": nobody, "OTEL_EXPORTER_OTLP_TIMEOUT": "1"}
    with ExitStack() as stack:
        engine = stack.enter_context(simulated_engine(folder))
        healthy = stack.enter_context(sidecar(folder / "healthy", engine))
        troubled = stack.enter_context(
            sidecar(folder / "troubled", engine, "--config", config, env=dead_ends)
        )
        url, command = f"http://127.0.0.1:{port}", prometheus_command(folder, port, [healthy, troubled])
        stack.enter_context(running(command, folder / "prometheus.log", f"{url}/-/ready"))
        yield Monitored(url, healthy, troubled, config, stack.enter_context(httpx.Client(timeout=60)))


def test_every_dashboard_query_finds_data(monitored):
    def has_data(expression):
        assert monitored.chat(monitored.healthy).is_success
        expression = re.sub(r"\$(job|instance|model)\b", ".*", expression)
        return monitored.query(expression.replace("$__rate_interval", "5m"))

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

    wait_for(lambda: len(monitored.query("rate(tracetap_scrub_failures_total[5m])")) == 2, "two scrapes")
    for alert in UNPROVOKED:
        assert monitored.query(re.sub(r" [<>] \S+$", "", RULES[alert])), f"{alert} has nothing to look at"
    provoke("TracetapUploadsFailing", lambda: monitored.chat(tap))
    provoke("TracetapSpansUndelivered")
    provoke("TracetapRequestsFailing", lambda: monitored.chat(tap, messages="not a list"))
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

    assert provoked == RULES.keys() - UNPROVOKED
    # On a busy machine a scrape can time out, and the disk may really be low.
    assert monitored.alerts(monitored.healthy) <= {"TracetapDown", "TracetapDiskLow"}


def test_the_runbook_covers_every_alert():
    assert set(re.findall(r"`(Tracetap\w+)`", (ROOT / "docs/runbook.md").read_text())) == set(RULES)
