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
