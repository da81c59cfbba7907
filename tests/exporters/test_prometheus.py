import json

import pytest
from prometheus_client import CollectorRegistry

from tests.support.records import make_record
from tests.support.tools import ROOT
from tracetap_capture.settings.labels import LabelSettings
from tracetap_exporters.prometheus import PrometheusExporter

EXAMPLE = json.loads((ROOT / "docs/examples/record-full-example.json").read_text())


def exported(*records, **settings):
    registry = CollectorRegistry()
    exporter = PrometheusExporter(registry, LabelSettings(**settings))
    for record in records:
        exporter.export(record, b"")
    return registry


def test_figures_are_in_seconds_and_unknown_ones_are_not_observed():
    model = {"model": EXAMPLE["model"]}
    aborted = EXAMPLE | {"completion": {"finish_reason": "abort"}, "scrubbed": None}
    registry = exported(EXAMPLE, aborted, make_record(prompt=40, output=6, **model))

    def value(name, **labels):
        return registry.get_sample_value(f"tracetap_{name}", labels)

    seconds = {"ttft": 0.0479, "queue": 0.0121, "prefill": 0.0306, "decode": 0.2528, "inter_token": 0.0109}
    for name, expected in seconds.items():
        assert value(f"{name}_seconds_sum", **model) == pytest.approx(2 * expected)
        assert value(f"{name}_seconds_count", **model) == 2
    tokens = {"prompt": 200, "completion": 30, "cached": 128, "cache_reported": 160}
    assert {name: value(f"{name}_tokens_total", **model) for name in tokens} == tokens
    assert value("requests_total", finish_reason="abort", status_class="2xx", **model) == 1
    assert (
        value("engine_timings_total", source="response") == value("engine_timings_total", source="none") == 1
    )
    assert value("scrub_replacements_total", kind="email") == 2


def test_clients_cannot_make_more_than_100_model_labels_nor_crowd_out_a_served_model():
    refused = [make_record(model=f"typo-{n}", status=404) for n in range(200)]
    served = [make_record(model=f'served "{n}"\n') for n in range(200)]
    families = exported(*refused, *served, make_record()).collect()
    samples = [s for family in families for s in family.samples if s.name == "tracetap_requests_total"]
    models = {sample.labels["model"] for sample in samples}
    assert len(models) == 100
    assert {'served "0"\n', "other", "unknown"} <= models
    assert sum(sample.value for sample in samples) == 401


def test_an_abandoned_request_counts_as_at_least_its_wait():
    hung = make_record(completion={"finish_reason": "abort"}, timing={"e2e_ms": 10_400}, model="m")
    registry = exported(make_record(timing={"ttft_ms": 80}, model="m"), *[hung] * 4)
    within = {
        le: registry.get_sample_value("tracetap_ttft_seconds_bucket", {"model": "m", "le": le})
        for le in ("10.0", "25.0")
    }
    assert within == {"10.0": 1, "25.0": 5}


def client_requests(registry, label):
    samples = [s for f in registry.collect() for s in f.samples if s.name == "tracetap_client_requests_total"]
    return {sample.labels[label]: sample.value for sample in samples}


def test_label_values_past_the_cap_count_as_other():
    records = [make_record(labels={"team": f"t{n}"}) for n in range(60)]
    counts = client_requests(exported(*records, make_record(), labels={"team": {"header": "x"}}), "team")
    assert (len(counts), counts["t0"], counts["other"], counts[""]) == (52, 1, 10, 1)


def test_without_labels_clients_are_told_apart_by_key():
    record = make_record(client={"api_key_hash": "a" * 16})
    assert client_requests(exported(record, record), "api_key_hash") == {"a" * 16: 2}
