"""Settings change in a running sidecar, and with `fail_open` an invalid config does not stop the traffic."""

import json

import pytest

from tests.addons.supervision.test_off_switch import edit
from tests.support.accounts import ask, at_rest, manifests
from tests.support.processes import free_port, tracetap, wait_for
from tests.support.servers import sidecar

KEY = {"authorization": "Bearer the-search-teams-key"}


def test_labels_totals_and_storage_settings_reload(tmp_path, engine):
    config = tmp_path / "tracetap.yaml"
    config.write_text("model_version: one\n")
    key_hash = tracetap("hash", "--key", input="the-search-teams-key").stdout.strip()
    settings = {
        "content": "None",
        "labels": {"team": {"header": "x-team"}},
        "key_labels": {key_hash: {"team": "search"}},
        "replica": "gpu-7",
        "kv_tokens": 1234,
        "disk_quota_bytes": "1Gi",
        "buffer_bytes": "100MB",
        "otlp_endpoint": f"127.0.0.1:{free_port()}",
    }
    with sidecar(
        tmp_path,
        engine,
        "--config",
        config,
        env={"OTEL_BSP_SCHEDULE_DELAY": "50", "OTEL_EXPORTER_OTLP_TIMEOUT": "0.1"},
    ) as tap:
        edit(tap, config.write_text, json.dumps(settings))
        ask(tap, headers=KEY | {"x-team": "ads"})
        ask(tap, headers=KEY | {"x-tracetap-opt-out": "record"})
        ask(tap, headers={"x-team": "ads", "user-agent": "kube-probe/1.30"})
        at_rest(tap, 3)
        (record,) = tap.records(1)
        tokens = record["completion"]["usage"]["prompt_tokens"]
        assert (record["labels"], record["engine"]["replica"]) == ({"team": "search"}, "gpu-7")
        assert tap.metric("tracetap_prompt_tokens_total") == 3 * tokens
        assert tap.metric("tracetap_client_prompt_tokens_total", team="search") == 2 * tokens
        assert tap.metric("tracetap_disk_quota_bytes") == 2**30
        assert tap.metric("tracetap_buffer_limit_bytes") == 10**8
        wait_for(lambda: tap.metric("tracetap_otlp_spans_total"), "an attempt to send spans")

        edit(tap, config.write_text, "segment_seconds: 100ms")
        wait_for(lambda: tap.metric("tracetap_segments_sealed_total"), "a seal")
        assert tap.metric("tracetap_disk_quota_bytes") == tap.metric("tracetap_otlp_spans_total") == 0
        sealed = [json.loads(path.read_text()) for path in tap.out.rglob("*.manifest.json")]
        rows = [row for manifest in sealed for row in manifest["unrecorded"] if row["requests"]]
        assert {(row["reason"], row["labels"]["team"], row["prompt_tokens"]) for row in rows} == {
            ("opt_out", "search", tokens),
            ("noise", "ads", tokens),
        }
        edit(tap, config.write_text, "retention_days: 1s")
        wait_for(lambda: tap.metric("tracetap_segments_deleted_total", reason="retention"), "retention")
        assert tap.metric("tracetap_recorder_restarts_total") == tap.metric("tracetap_bugs_total") == 0


@pytest.mark.parametrize(
    ("invalid", "records_before"),
    [("scrub_patterns: {ticket: '('}", 1), ("opt_out_recrod_keys: [k]", 0), ("content: [", 0)],
)
def test_with_fail_open_an_invalid_config_passes_traffic_and_stores_no_text(
    tmp_path, engine, invalid, records_before
):
    config = tmp_path / "tracetap.yaml"
    config.write_text(invalid)
    with sidecar(tmp_path, engine, "--config", config, "--fail-open") as tap:
        ask(tap, "Bluebird before")
        at_rest(tap, 1)
        assert tap.metric("tracetap_config_valid") == 0
        edit(tap, config.write_text, "version: 1")
        ask(tap, "Valid")
        at_rest(tap, 2)
        assert tap.metric("tracetap_config_valid") == 1
        edit(tap, config.write_text, invalid, "rejected")
        ask(tap, "Bluebird after")
        assert tap.metric("tracetap_config_valid") == tap.metric("tracetap_storing_text") == 0
        records = tap.stop()
    assert [record["messages"][0].get("content") for record in records] == [None] * records_before + [
        "Valid",
        None,
    ]
    assert [m["content"] for m in manifests(tap.out) if m["records"]][-2:] == ["scrubbed", "none"]
