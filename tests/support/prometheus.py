"""A real Prometheus with the shipped rules, scraping sidecars on loopback."""

import shutil
from contextlib import contextmanager
from dataclasses import dataclass

import httpx
import yaml

from tests.support.processes import free_port, running
from tests.support.tools import ROOT, program

ALERTS = ROOT / "helm/tracetap/files/alerts.yaml"


@dataclass
class Prometheus:
    url: str
    http: httpx.Client

    def query(self, expression):
        reply = self.http.get(f"{self.url}/api/v1/query", params={"query": expression}).json()
        assert reply["status"] == "success", reply
        return [sample for sample in reply["data"]["result"] if sample["value"][1] != "NaN"]

    def alerts(self, name):
        """The alerts whose condition holds for that sidecar, whether or not it has held for long enough."""
        alerts = self.http.get(f"{self.url}/api/v1/alerts").json()["data"]["alerts"]
        assert all("<error" not in alert["annotations"]["summary"] for alert in alerts)
        return {alert["labels"]["alertname"] for alert in alerts if alert["labels"]["namespace"] == name}


@contextmanager
def prometheus(folder, sidecars):
    """Uses the Compose file's config, made quicker. Each sidecar's name becomes its `namespace` label."""
    config = yaml.safe_load((ROOT / "deploy/prometheus.yaml").read_text())
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config["scrape_configs"][0]["static_configs"] = [
        {"targets": [tap.admin.removeprefix("http://")], "labels": {"namespace": name}}
        for name, tap in sidecars.items()
    ]
    (folder / "prometheus.yaml").write_text(yaml.safe_dump(config))
    shutil.copy(ALERTS, folder)
    address = f"127.0.0.1:{free_port()}"
    command = [program("prometheus", "deploy"), f"--config.file={folder}/prometheus.yaml"]
    command += [f"--storage.tsdb.path={folder}/tsdb", f"--web.listen-address={address}"]
    command += ["--enable-feature=exemplar-storage"]
    with (
        running(command, folder / "prometheus.log", f"http://{address}/-/ready"),
        httpx.Client(timeout=60) as http,
    ):
        yield Prometheus(f"http://{address}", http)
