import asyncio
import json
import signal
import ssl
import subprocess

import pytest
import trustme
from aiohttp import web

from tests.support.processes import TRACETAP, free_port, refusal, tracetap, wait_for
from tests.support.records import make_record
from tests.support.target import chat, fake_target, play
from tracetap_lab.replay.arrivals import replay
from tracetap_lab.replay.experiment import ReplayData
from tracetap_lab.replay.options import ReplayOptions, StressOptions
from tracetap_lab.replay.orders import SendOrder
from tracetap_lab.replay.sender_process import SenderProcess
from tracetap_record.errors import TracetapError
from tracetap_store.data import read
from tracetap_store.jsonl import write_records
from tracetap_store.runs import read_run


def test_a_dead_target_or_a_wrong_model_fails_before_the_run(tmp_path):
    with pytest.raises(TracetapError, match="Cannot reach the target"):
        play(tmp_path, [chat(0, "a")], f"http://127.0.0.1:{free_port()}")
    with fake_target() as target:
        with pytest.raises(TracetapError, match=r"does not serve the model 'big'.*--model m"):
            play(tmp_path, [chat(0, "a", model="big")], target)
        with pytest.raises(TracetapError, match="does not serve the model 'typo'"):
            play(tmp_path, [chat(0, "a")], target, model="typo")
    assert not target.asked
    assert not list(tmp_path.glob("run-*"))


def test_a_public_traces_model_gives_way_to_the_targets(tmp_path):
    records = [make_record(0, 0), make_record(1, 0, model="GPT-4", origin="imported")]
    with fake_target() as target:
        played = play(tmp_path, records, target.url + "/v1/")
    assert [asked.body["model"] for asked in target.asked] == ["m", "m"]
    assert "GPT-4 went to m" in played.notes["model_replaced"]
    with fake_target(owner="tracetap") as simulated:
        assert (
            "big went to m" in play(tmp_path, [chat(0, "a", model="big")], simulated).notes["model_replaced"]
        )


def test_a_target_that_lists_no_models_is_asked(tmp_path):
    with fake_target(routes={"/v1/models": None}) as target:
        assert play(tmp_path, [chat(0, "a")], target).outcome.succeeded == 1
        with pytest.raises(TracetapError, match="answers 404 to a request for 'big'"):
            play(tmp_path, [chat(0, "a", model="big")], target)


def test_the_key_comes_from_the_environment_and_is_stored_nowhere(tmp_path, monkeypatch):
    key = "plainwordsecret"

    async def echo_it(request, asked):
        return web.json_response({"error": {"message": f"quota of {key}"}}, status=429)

    with fake_target(key=key, before=echo_it) as target:
        with pytest.raises(TracetapError, match="TRACETAP_TARGET_API_KEY should hold"):
            play(tmp_path, [chat(0, "a")], target)
        with pytest.raises(TracetapError, match="no password") as refused:
            play(tmp_path, [chat(0, "a")], target.url.replace("//", f"//me:{key}@"))
        monkeypatch.setenv("TRACETAP_TARGET_API_KEY", key + "\n")
        played = play(tmp_path, [chat(0, "a")], target)
    assert played.data["failures"] == {"http_429": 1}
    assert key not in f"{played.records} {played.outcome.report} {read_run(played.outcome.folder)} {refused}"


@pytest.mark.parametrize(
    ("kind", "given", "cause"),
    [
        (ReplayOptions, {"speed": 0}, "--speed"),
        (ReplayOptions, {"speed": float("nan")}, "--speed"),
        (ReplayOptions, {"sample": 10}, "--sample"),
        (ReplayOptions, {"too_long": "cut"}, "--too-long"),
        (ReplayOptions, {"slo": "fast"}, "--slo"),
        (StressOptions, {"concurrency": "20,x"}, "--concurrency"),
        (StressOptions, {"pools": "medium"}, "--pools"),
    ],
)
def test_bad_options_are_named(kind, given, cause):
    with pytest.raises(TracetapError, match=cause):
        kind.parse(given)


def test_one_command_repeats_a_run(tmp_path):
    write_records(tmp_path / "data.jsonl", [make_record(i) for i in range(20)])
    assert "--target" in refusal("replay", "data.jsonl", cwd=tmp_path)
    with fake_target() as target:
        flags = ("--target", target.url, "--speed", 40, "--sample", 0.5, "--seed", 7, "--json")
        first = json.loads(tracetap("replay", "data.jsonl", *flags, cwd=tmp_path).stdout)
        sent, command = sorted(a.texts for a in target.asked), first["run"]["outcome"]["repeat"].split()[1:]
        target.asked.clear()
        assert "send lag" in tracetap(*command, cwd=tmp_path).stdout
        assert sorted(asked.texts for asked in target.asked) == sent
        assert len(sent) == first["requests"] < 20
        with pytest.raises(TracetapError, match="runs must not mix"):
            replay(ReplayData.of(tmp_path / "data.jsonl"), [target.url], out=tmp_path / first["out"])
        write_records(tmp_path / "data.jsonl", [make_record(0)])
        assert "not the data that this run played" in refusal(*command, cwd=tmp_path)


def test_ctrl_c_keeps_what_finished(tmp_path):
    async def hang_on_the_last(request, asked):
        return await asyncio.Future() if asked.words == ["last"] else None

    records = [chat(0, "first"), chat(1, "first", "fine", "second"), chat(2, "last"), chat(3, "x", at_s=900)]
    write_records(tmp_path / "data.jsonl", records)
    with fake_target(before=hang_on_the_last) as target:
        command = [*TRACETAP, "replay", "data.jsonl", "--target", target.url, "--out", "out", "--json"]
        with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as process:
            try:
                wait_for(lambda: len(target.asked) == 3 and len(list(read(tmp_path / "out"))) == 2)
            finally:
                process.send_signal(signal.SIGINT)
            report = json.loads(process.communicate()[0])
        wait_for(lambda: target.in_flight == 0, "the engine's connection to close")
    assert (process.returncode, report["interrupted"], report["requests"]) == (130, True, 2)
    outcome = read_run(tmp_path / "out").outcome
    assert (outcome["is_complete"], outcome["unfinished"]) == (False, 1)
    assert tracetap("validate", tmp_path / "out").returncode == 0
    assert not list((tmp_path / "out").rglob("*.open"))


def test_https_is_verified(tmp_path, monkeypatch):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with fake_target(tls) as target:
        with pytest.raises(TracetapError, match="CERTIFICATE_VERIFY_FAILED"):
            play(tmp_path, [chat(0, "a")], target)
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        assert (
            play(tmp_path, [make_record(i, i / 10, 50_000) for i in range(5)], target).outcome.succeeded == 5
        )


def test_an_absurd_length_is_refused_before_the_run(tmp_path):
    with fake_target() as target, pytest.raises(TracetapError, match="req_00000001 has"):
        play(tmp_path, [make_record(0), make_record(1, prompt=10**12)], target)
    assert not target.asked


@pytest.mark.parametrize(("owner", "connections"), [("vllm", range(1, 8)), ("llamacpp", [8])])
def test_connections_are_reused_unless_the_engine_closes_them_unannounced(tmp_path, owner, connections):
    peers = set()

    async def note_peer(request, asked):
        peers.add(request.transport.get_extra_info("peername"))
        await asyncio.sleep(0.03)

    with fake_target(owner=owner, before=note_peer) as target:
        play(tmp_path, [chat(0, "a")], target, command="stress", concurrency="1", requests=8)
    assert len(peers) in connections


def test_a_fault_in_the_sender_ends_the_run_instead_of_hanging_it():
    link = SenderProcess()
    link.send(SendOrder(0, None, b"", 1))
    with pytest.raises(TracetapError, match="sending process ended"):
        link.receive(None)
    link.close()


def test_several_sources_and_a_selection_are_replayed_and_repeated(tmp_path):
    write_records(
        tmp_path / "a.jsonl", [chat(i, f"a{i}", scenario=("chat", "code")[i % 2]) for i in range(4)]
    )
    write_records(tmp_path / "b.jsonl", [chat(5, "b5", scenario="code")])
    where = ("--where", 'scenario == "code"')
    with fake_target() as target:
        flags = ("--target", target.url.replace("http://127.0.0.1", "localhost"))
        tracetap(
            "replay", "a.jsonl", "b.jsonl", *flags, *where, "--timeout", "1m", "--out", "run", cwd=tmp_path
        )
        assert "selected other requests" in refusal("replay", "--repeat", "run", *flags, cwd=tmp_path)
        tracetap("replay", "--repeat", "run", *flags, *where, cwd=tmp_path)
    assert sorted(asked.words[0] for asked in target.asked) == ["a1", "a1", "a3", "a3", "b5", "b5"]
