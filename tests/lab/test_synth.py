import random

import numpy as np
import pytest
from scipy.stats import ks_2samp

from tests.support.lab import report_of, saved
from tests.support.processes import tracetap
from tests.support.records import make_record
from tests.support.tools import shared
from tracetap_analysis.workload import Request, load_workload
from tracetap_lab.synth.generate import generate
from tracetap_lab.synth.model import learn
from tracetap_record.errors import TracetapError
from tracetap_store.reader import open_requests
from tracetap_store.runs import read_run


def conversations(named=True):
    """Each has three turns, 20 s apart, behind a system prompt of two blocks that all share."""
    dice, records = random.Random(1), []
    for session in range(100):
        start_s = dice.uniform(0, 1000)
        for turn in range(3):
            blocks = [0xFACE0, 0xFACE1, *(0xFACE000 + 10 * session + place for place in range(turn + 1))]
            fields = {
                "prefix": {
                    "unit": "token",
                    "block_size": 64,
                    "hashes": [f"{block:016x}" for block in blocks],
                },
                "session_id": f"secret-{session}" if named else None,
                "messages": [{"role": "user", "content": "secret"}],
                "model": "secret",
                "scenario": "secret",
                "request_id": f"secret-{len(records)}",
            }
            records.append(make_record(len(records), start_s + 20 * turn, 64 * len(blocks) + 7, 30, **fields))
    return records


@pytest.mark.parametrize("name", ["code", "conv"])
def test_the_azure_traces_are_matched(tmp_path, name):
    source = load_workload(open_requests(shared(f"data/azure2023_{name}.csv.zst")))
    made = generate(learn(source.requests, name), 4 * source.span_s, None, seed=7)
    real, fake = (np.array([request[:3] for request in side]).T for side in (source.requests, made))
    real_gaps, fake_gaps = np.diff(real[0]).round(3), np.diff(fake[0]).round(3)
    for pair in ((real[1], fake[1]), (real[2], fake[2]), (real_gaps, fake_gaps)):
        assert ks_2samp(*pair, method="asymp").statistic < 0.05
    assert len(made) / 4 == pytest.approx(len(source.requests), rel=0.2)
    assert fake_gaps.std() / fake_gaps.mean() == pytest.approx(real_gaps.std() / real_gaps.mean(), rel=0.3)
    copies = {request[1:3] for request in source.requests}
    assert sum(request[1:3] in copies for request in made) < len(made) / 2


@pytest.mark.parametrize("named", [True, False])
def test_turns_think_times_and_sharing_carry_over_but_nothing_else(tmp_path, named):
    data, out = saved(tmp_path / "data.jsonl", conversations(named)), tmp_path / "out.jsonl"
    report = report_of("synth", data, "--duration", 600, "--rate", 3, "--out", out)
    assert report["synthetic"]["requests_per_s"] == pytest.approx(3, rel=0.05)
    assert report["ks_distance"]["think_s"] < 0.1
    assert report["ks_distance"]["turns"] < 0.15
    assert report["synthetic"]["reusable_ratio"] == pytest.approx(
        report["source"]["reusable_ratio"], abs=0.03
    )
    assert "secret" not in out.read_text()
    assert "00000face" not in out.read_text()
    assert read_run(out).settings == {"duration_s": 600, "rate_per_s": 3}


def test_a_seed_gives_the_same_bytes(tmp_path):
    data = saved(tmp_path / "data.jsonl", conversations())
    outs = [tmp_path / f"{number}.jsonl.zst" for number in range(2)]
    for out in outs:
        tracetap("synth", data, "--duration", 300, "--seed", 5, "--out", out)
    assert outs[0].read_bytes() == outs[1].read_bytes()
    model = learn(load_workload(open_requests(data)).requests, "data")
    assert generate(model, 300, None, 5) != generate(model, 300, None, 6)


def test_too_little_or_too_much_is_refused():
    requests = [Request(at_s, 10, 10) for at_s in range(20)]
    with pytest.raises(TracetapError, match="too little to learn from"):
        learn(requests[:5], "data")
    with pytest.raises(TracetapError, match="past the limit"):
        generate(learn(requests, "data"), 1e9, None, 0)
