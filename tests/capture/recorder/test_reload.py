import pytest

from tests.support.processes import wait_for
from tracetap_capture.recorder.reload import ConfigWatcher, reloaded
from tracetap_capture.settings import load_settings
from tracetap_record.errors import TracetapError

UPSTREAM = {"upstream": "http://127.0.0.1:1"}


@pytest.fixture
def config(tmp_path):
    path = tmp_path / "tracetap.yaml"
    path.write_text("sample_rate: 0.5\ncontent: none\n")
    return path


@pytest.mark.parametrize(
    ("name", "flag", "in_file", "expected"),
    [
        ("content", "scrubbed", "none", "none"),
        ("content", "none", "scrubbed", "none"),
        ("capture", True, "off", False),
        ("capture", False, "on", False),
        ("sample_rate", "0.5", "0.1", 0.1),
        ("sample_rate", "0.5", "1", 0.5),
    ],
)
def test_the_value_that_captures_less_wins(config, name, flag, in_file, expected):
    flags = UPSTREAM | {name: flag}
    config.write_text(f"{name}: {in_file}\n")
    assert getattr(reloaded(load_settings(**flags), config, flags), name) == expected


def test_an_edit_without_effect_says_why(config, caplog):
    flags = UPSTREAM | {"region": "north"}
    before = load_settings(config, **flags)
    config.write_text(config.read_text() + "region: south\nlisten: ':9000'\n")
    assert reloaded(before, config, flags) == before
    assert "region in" in caplog.text
    assert "listen in" in caplog.text


def test_half_a_file_is_dropped_once_the_rest_has_come(config):
    settings = load_settings(config, **UPSTREAM)
    watcher = ConfigWatcher(config, UPSTREAM, settings)
    watcher.start()
    config.write_text("sample_rate: 0.25\n")
    wait_for(lambda: watcher.edited)
    config.write_text("sample_rate: 0.25\ncontent: none\n")
    assert watcher.take_edit(settings) is None
    edited = watcher.take_edit(settings)
    assert (edited.sample_rate, edited.content) == (0.25, "none")
    config.unlink()
    with pytest.raises(TracetapError, match="Cannot read"):
        watcher.take_edit(settings)
