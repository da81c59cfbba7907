"""promtool's rule tests for the alerts. Each series has one sample a minute."""

import subprocess

import yaml

from tests.support.prometheus import ALERTS
from tests.support.tools import program

TARGET = 'job="tracetap", instance="a"'


def responses(**per_minute):
    classes = {
        "ok": "2xx",
        "client_error": "4xx",
        "engine_error": "5xx",
        "abandoned": "none",
        "cancelled": "2xx",
    }
    return {
        f'tracetap_responses_total{{{TARGET}, outcome="{outcome}", status_class="{status}"}}': (
            f"0+{per_minute.get(outcome, 0)}x400"
        )
        for outcome, status in classes.items()
    }


def slo(met, missed, target=0.99):
    return {
        f'tracetap_slo_requests_total{{{TARGET}, result="met"}}': met,
        f'tracetap_slo_requests_total{{{TARGET}, result="missed"}}': missed,
        f"tracetap_slo_target{{{TARGET}}}": f"{target}x400",
    }


def waiting(stream, seconds):
    return {f'tracetap_oldest_wait_seconds{{{TARGET}, stream="{stream}"}}': f"{seconds}x400"}


STREAM_ERRORS = f'tracetap_requests_total{{{TARGET}, model="m", finish_reason="error", status_class="2xx"}}'
# Each situation: its series, the minute to look at, and all alerts that fire then.
SITUATIONS = {
    "healthy": (responses(ok=100, cancelled=50) | slo("0+100x400", "0+0.5x400") | waiting("true", 2), 90, []),
    "80% hang and clients give up": (responses(ok=20, abandoned=80), 5, ["RequestsAbandoned"]),
    "a stream hangs and its client waits": (waiting("true", 90), 5, ["RequestsStuck"]),
    "a long reply that is not streamed": (waiting("false", 300), 5, []),
    "12% are clients' 400s": (responses(ok=88, client_error=12), 30, []),
    "all 500s with capture off": (responses(engine_error=100), 10, ["RequestsFailing"]),
    "errors inside streams": (responses(ok=100) | {STREAM_ERRORS: "0+12x400"}, 10, ["RequestsFailing"]),
    "rare failures on a quiet engine": (
        responses(ok=1, engine_error=0.2) | slo("0x400", "0x9 1x400"),
        14,
        [],
    ),
    "uploads are behind": (
        {f"tracetap_s3_oldest_waiting_seconds{{{TARGET}}}": "0+60x9"},
        2,
        ["UploadsBehind"],
    ),
    "the folder is read-only": ({f"tracetap_folder_writable{{{TARGET}}}": "0x9"}, 3, ["FolderUnwritable"]),
    "latency degrades": (slo("0+100x60 6000x300", "0x60 0+100x300"), 74, ["SloFastBurn"]),
    "and recovers": (slo("0+100x60 6000x14 6000+100x300", "0x60 0+100x14 1400x300"), 110, []),
    "8% are slow for hours": (slo("0+92x400", "0+8x400"), 90, ["SloSlowBurn"]),
    "8% are slow, and 10% may be": (slo("0+92x400", "0+8x400", 0.9), 90, []),
    "all are slow, and 10% may be": (slo("0x400", "0+100x400", 0.9), 10, ["SloFastBurn"]),
}


def test_only_the_expected_alerts_fire(tmp_path):
    tests = [
        {
            "name": name,
            "interval": "1m",
            "input_series": [{"series": one, "values": values} for one, values in series.items()],
            "promql_expr_test": [
                {
                    "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
                    "eval_time": f"{minute}m",
                    "exp_samples": [
                        {"labels": f'{{alertname="Tracetap{one}"}}', "value": 1} for one in firing
                    ],
                }
            ],
        }
        for name, (series, minute, firing) in SITUATIONS.items()
    ]
    (tmp_path / "tests.yaml").write_text(yaml.safe_dump({"rule_files": [str(ALERTS)], "tests": tests}))
    command = [program("promtool", "deploy"), "test", "rules", tmp_path / "tests.yaml"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
