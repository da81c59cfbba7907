import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.records import make_record
from tracetap_analysis.slo import Slo
from tracetap_analysis.stats import distribution
from tracetap_analysis.tally import tally
from tracetap_record.errors import TracetapError
from tracetap_store.runs import RunManifest, read_run, write_run


@pytest.mark.parametrize("text", ["ttft=500,tpot=50", " TPOT = 50ms; TTFT=0.5s", "ttft_ms:500,tpot:50"])
def test_an_slo_as_people_type_it(text):
    assert Slo.parse(text) == Slo.parse(str(Slo(500, 50))) == Slo(500, 50)


@pytest.mark.parametrize("text", ["", "500", "ttft=0", "ttft=-1", "ttft=1,ttft=2", "e2e=5", "ttft=1,5"])
def test_a_bad_slo(text):
    with pytest.raises(TracetapError, match="ttft=500,tpot=50"):
        Slo.parse(text)


def test_goodput_by_hand():
    def request(order, ttft_ms, e2e_ms, **fields):
        return make_record(order, 0, 100, 11, 25, timing={"ttft_ms": ttft_ms, "e2e_ms": e2e_ms}, **fields)

    records = [
        request(0, 100, 600),
        request(1, 101, 200),
        request(2, 100, 2000),
        request(3, 1, 2, status=500),
    ]
    summary = tally(records, Slo(100, 50)).summary(gpus=2)
    assert (summary["duration_s"], summary["output_tokens_per_s"], summary["requests_per_s"]) == (2, 22, 1.5)
    assert (summary["goodput_tokens_per_s"], summary["goodput_tokens_per_s_per_gpu"]) == (5.5, 2.75)
    assert (summary["slo_attainment"], summary["cache_hit_ratio"]) == (0.25, 0.25)
    assert (summary["ttft_ms"]["count"], summary["failures"]) == (3, {"http_500": 1})


def test_what_a_trace_does_not_hold_is_null():
    summary = tally([make_record(0), make_record(1, status=500)], Slo()).summary()
    assert summary["goodput_tokens_per_s"] is summary["slo_attainment"] is summary["cache_hit_ratio"] is None
    assert summary["ttft_ms"]["p50"] is None


@given(st.lists(st.floats(0, 1e6), min_size=1))
def test_percentiles_are_numpys(values):
    found = distribution(values)
    assert [found["p50"], found["p99"]] == pytest.approx(np.percentile(values, [50, 99]).tolist(), abs=1e-6)


def test_a_request_that_was_given_up_counts_as_its_wait():
    answered = [make_record(order, timing={"ttft_ms": 80, "e2e_ms": 500}) for order in range(2)]
    hung = [
        make_record(n, timing={"e2e_ms": 10_000}, completion={"finish_reason": "abort"}) for n in range(8)
    ]
    summary = tally([*answered, *hung], Slo()).summary()
    assert (summary["ttft_ms"]["p50"], summary["e2e_ms"]["p99"], summary["slo_attainment"]) == (1e4, 1e4, 0.2)


def test_a_manifest_ignores_unknown_fields_and_refuses_what_it_cannot_read(tmp_path):
    assert read_run(tmp_path) is None
    write_run(tmp_path, run := RunManifest(command="replay", data="x", seed=3))
    path = tmp_path / "run.json"
    path.write_text("\ufeff" + path.read_text().replace("{", '{"later": 1,', 1))
    assert read_run(tmp_path) == read_run(path) == run
    for text, cause in (('{"version": 2}', "version 2"), ("{", "not JSON"), ("[]", "top level")):
        path.write_text(text)
        with pytest.raises(TracetapError, match=cause):
            read_run(tmp_path)
