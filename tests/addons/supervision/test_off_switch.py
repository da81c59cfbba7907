"""Edits of the config reach a running sidecar."""

import itertools
import json
from http.client import HTTPConnection

from tests.support.accounts import ask, at_rest, manifest_totals, manifests, recorder_of
from tests.support.processes import wait_for
from tests.support.servers import sidecar


class ConfigMap:
    """A folder that changes as the kubelet changes it: by swapping the link `..data`."""

    def __init__(self, folder, text):
        self._folder, self._versions, self.path = folder, itertools.count(), folder / "tracetap.yaml"
        self.write(text)
        self.path.symlink_to("..data/tracetap.yaml")

    def write(self, text):
        version = self._folder / f"..{next(self._versions)}"
        version.mkdir(parents=True)
        (version / "tracetap.yaml").write_text(text)
        (self._folder / "..data_tmp").symlink_to(version.name)
        (self._folder / "..data_tmp").replace(self._folder / "..data")


def edit(tap, write, text, result="applied"):
    before = tap.metric("tracetap_config_reloads_total", result=result)
    write(text)
    wait_for(
        lambda: tap.metric("tracetap_config_reloads_total", result=result) > before, f"{text!r} {result}"
    )


def test_a_config_map_switches_text_capture_sampling_and_rules(tmp_path, engine):
    config = ConfigMap(tmp_path / "config", "content: scrubbed\n")
    # Neither the flag nor the variable may defeat an edit that captures less.
    flags, env = ["--config", config.path, "--content", "scrubbed"], {"TRACETAP_CAPTURE": "true"}
    edits = [
        "content: none\notlp_listen: 127.0.0.1:9",
        "capture: false",
        "sample_rate: 0",
        "scrub_terms: [Bluebird]",
    ]
    with sidecar(tmp_path, engine, *flags, env=env) as tap:
        for seen, text in enumerate(edits, 1):
            edit(tap, config.write, text)
            ask(tap, "Project Bluebird")
            at_rest(tap, seen)
        assert tap.metric("tracetap_recorder_restarts_total") == 0
        without_text, with_rule = tap.stop()
    assert "Project" not in str(without_text)
    assert with_rule["messages"][0]["content"].startswith("Project <TERM_")
    assert manifest_totals(tap.out) == {"seen": 4, "written": 2, "capture_off": 1, "sampled_out": 1}
    assert [m["content"] for m in manifests(tap.out) if m["records"]] == ["none", "scrubbed"]
    assert "otlp_listen" in tap.log.read_text()


def test_a_request_in_flight_across_a_switch_is_served_and_stores_no_text(tmp_path, engine):
    config = tmp_path / "tracetap.yaml"
    config.write_text("content: scrubbed\n")
    body = json.dumps({"model": "m", "prompt": "Project Bluebird", "max_tokens": 3, "stream": True}).encode()
    with sidecar(tmp_path, engine, "--config", config) as tap:
        for text in ("content: none\n", "content: scrubbed\n"):
            client = HTTPConnection(tap.url.removeprefix("http://"))
            client.request("POST", "/v1/completions", body[:5], {"content-length": len(body)})
            edit(tap, config.write_text, text)
            client.send(body[5:])
            assert client.getresponse().read().endswith(b"[DONE]\n\n")
            client.close()
        records = tap.stop()
    assert [record["status"] for record in records] == [200, 200]
    assert "Project" not in str(records)


def test_a_bad_edit_keeps_the_old_settings_even_across_a_restart_of_the_recorder(tmp_path, engine):
    config, terms = tmp_path / "tracetap.yaml", tmp_path / "terms.txt"
    terms.write_text("Redwing\n")
    config.write_text(f"scrub_terms_file: {terms}\n")
    with sidecar(tmp_path, engine, "--config", config) as tap:
        edit(tap, terms.write_text, "Bluebird\n")
        ask(tap, "Project Bluebird")
        at_rest(tap, 1)
        edit(tap, config.write_text, "content: none\n")
        for text in ["contnet: scrubbed\n", "scrub_patterns: {TICKET: '('}\n", "# half a file: cut\n"]:
            edit(tap, config.write_text, text, "rejected")
            assert tap.metric("tracetap_storing_text") == 0
        recorder_of(tap).kill()
        wait_for(lambda: tap.metric("tracetap_recorder_restarts_total"))
        ask(tap, "Project Bluebird")
        with_rule, without_text = tap.stop()
    assert with_rule["messages"][0]["content"].startswith("Project <TERM_")
    assert "Project" not in str(without_text)
    assert "Did you mean 'content'?" in tap.log.read_text()
