import json

import pytest
from prometheus_client import CollectorRegistry

from tests.support.records import make_record
from tests.support.tools import ROOT
from tracetap_exporters.prometheus import PrometheusExporter

EXAMPLE = json.loads((ROOT / "docs/examples/record-full-example.json").read_text())


def exported(*records):
    registry = CollectorRegistry()
    exporter = PrometheusExporter(registry)
    for record in records:
        exporter.export(record, b"")
    return registry


def test_figures_are_in_seconds_and_unknown_or_failed_ones_are_not_observed():
    model = {"model": EXAMPLE["model"]}
    aborted = EXAMPLE | {"completion": {"finish_reason": "abort"}, "scrubbed": None}
    registry = exported(EXAMPLE, aborted, make_record(prompt=40, output=6, **model))

    def value(name, **labels):
        return registry.get_sample_value(f"tracetap_{name}", labels)

    seconds = {"ttft": 0.0479, "queue": 0.0121, "prefill": 0.0306, "decode": 0.2528, "inter_token": 0.0109}
    for name, expected in seconds.items():
        assert value(f"{name}_seconds_sum", **model) == pytest.approx(expected)
        assert value(f"{name}_seconds_count", **model) == 1
    tokens = {"prompt": 200, "completion": 30, "cached": 128, "cache_reported": 160}
    assert {name: value(f"{name}_tokens_total", **model) for name in tokens} == tokens
    assert value("requests_total", finish_reason="abort", **model) == 1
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
