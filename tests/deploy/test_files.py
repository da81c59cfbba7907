"""The Compose file and the systemd unit, checked by their own tools."""

import json
import subprocess
from pathlib import Path

from tests.support.tools import ROOT, program
from tracetap_capture.settings import load_settings

DEPLOY = ROOT / "deploy"
SHUTDOWN_AFTER_DRAIN_S = 30


def test_compose_accepts_its_file_and_its_parts_agree():
    command = [program("docker-compose", "deploy"), "-f", DEPLOY / "compose.yaml", "config", "--format=json"]
    services = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["services"]
    assert sorted(services) == ["engine", "grafana", "prometheus", "tracetap"]
    for service in services.values():
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", []))
        assert all(Path(mount["source"]).exists() for mount in service["volumes"] if mount["type"] == "bind")

    settings, engine = load_settings(DEPLOY / "config/config.yaml"), services["engine"]["command"]
    assert settings.upstream == f"http://engine:{engine[engine.index('--port') + 1]}"
    published = [f"0.0.0.0:{port['target']}" for port in services["tracetap"]["ports"]]
    assert published == [settings.listen, settings.admin]
    assert f"tracetap:{settings.admin.partition(':')[2]}" in (DEPLOY / "prometheus.yaml").read_text()


def test_systemd_accepts_the_unit(tmp_path):
    unit = tmp_path / "tracetap.service"
    unit.write_text((DEPLOY / unit.name).read_text().replace("/opt/tracetap/bin/tracetap", "/bin/true"))
    result = subprocess.run(
        [program("systemd-analyze", "deploy"), "verify", unit], capture_output=True, text=True
    )
    assert result.returncode == 0
    assert unit.name not in result.stderr  # an unknown key is only a warning


def test_both_wait_for_the_default_drain():
    seconds = int(load_settings(upstream="http://engine").grace_seconds) + SHUTDOWN_AFTER_DRAIN_S
    assert f"TimeoutStopSec={seconds}\n" in (DEPLOY / "tracetap.service").read_text()
    assert f"stop_grace_period: {seconds}s\n" in (DEPLOY / "compose.yaml").read_text()
