import stat

import pytest

from tracetap_capture.settings import load_settings
from tracetap_record.errors import TracetapError
from tracetap_record.keys import load_keys

UPSTREAM = "upstream: http://127.0.0.1:8000\n"


def test_flags_win_over_variables_and_variables_over_the_file(tmp_path, monkeypatch):
    config = tmp_path / "tracetap.yaml"
    config.write_bytes(
        b"\xef\xbb\xbf" + UPSTREAM.encode() + b"Sample-Rate: 0.5\r\nregion: file\r\nout: file\r\n"
    )
    monkeypatch.setenv("TRACETAP_REGION", "variable")
    monkeypatch.setenv("TRACETAP_OUT", "variable")
    settings = load_settings(config, out="flag", region=None)
    assert (settings.sample_rate, settings.region, settings.out.name) == (0.5, "variable", "flag")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (UPSTREAM + "contnet: none", "Unknown setting 'contnet' in .*Did you mean 'content'"),
        (UPSTREAM + "content: raw", "'content' in .*'scrubbed' or 'none'"),
        (UPSTREAM + "content: none\ncontent: scrubbed", "line 3.*content"),
        (UPSTREAM + "listen: here", "'listen'.*HOST:PORT"),
        (UPSTREAM + "noise_rules: [{name: all}]", "'all' needs one of"),
        (UPSTREAM + "version: 2", "version 2"),
        (UPSTREAM + "out: [", "line 2"),
        ("- a list", "key: value"),
        ("content: none", "--upstream"),
    ],
)
def test_a_bad_config_is_one_line_that_names_the_cause(tmp_path, text, words):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(TracetapError, match=words) as raised:
        load_settings(tmp_path / "c.yaml")
    assert "\n" not in str(raised.value)


def test_a_secret_is_made_once_and_kept_private(tmp_path, monkeypatch):
    given = load_keys().key_id
    monkeypatch.delenv("TRACETAP_SECRET")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    assert load_keys().key_id == load_keys().key_id != given
    (secret,) = (tmp_path / "tracetap").iterdir()
    assert stat.S_IMODE(secret.stat().st_mode) == 0o600


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("retention_days: 30d", 30),
        ("retention_days: 12h", 0.5),
        ("retention_days: 30", 30),
        ("retention_days: None", None),
        ("grace_seconds: 1h30m", 5400),
        ("upstream_idle_seconds: 250 ms", 0.25),
        ("disk_quota_bytes: 10Gi", 10 * 2**30),
        ("disk_quota_bytes: 20GiB", 20 * 2**30),
        ("disk_quota_bytes: 1.5 gb", 1.5e9),
        ("disk_quota_bytes: 2.147483648e+10", 20 * 2**30),
        ("content: None", "none"),
        ("content: null", "none"),
        ("scrub_terms:", []),
        ("scrub_terms: Acme", ["Acme"]),
        ("scrub_patterns: []", {}),
        ("tokenizer: None", None),
        ("dcgm_url: localhost:9400/metrics", "http://localhost:9400/metrics"),
    ],
)
def test_values_are_read_as_people_write_them(tmp_path, line, value):
    (tmp_path / "c.yaml").write_text(f"upstream: localhost:8000\n{line}\n")
    settings = load_settings(tmp_path / "c.yaml")
    assert (settings.upstream, getattr(settings, line.partition(":")[0])) == ("http://localhost:8000", value)


@pytest.mark.parametrize("line", ["retention_days: 1mo", "grace_seconds: 5GB", "buffer_bytes: 30 days"])
def test_a_wrong_unit_gets_an_example(tmp_path, line):
    (tmp_path / "c.yaml").write_text(UPSTREAM + line)
    with pytest.raises(TracetapError, match="such as"):
        load_settings(tmp_path / "c.yaml")
