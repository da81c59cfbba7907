import hyperscan
import pytest

from tracetap_capture.scrub import database


def match_ends(text):
    compiled, ends = database.load_database.__wrapped__(("ab+c",), ()), []
    compiled.scan(text, lambda *hit: ends.append(hit[2]), scratch=hyperscan.Scratch(compiled))
    return ends


@pytest.mark.parametrize(
    "damage", [lambda data: data, lambda data: b"", lambda data: data[:-40] + bytes(40) + b"x"]
)
def test_compiled_triggers_are_kept_and_a_damaged_copy_is_replaced(tmp_path, monkeypatch, damage):
    monkeypatch.setattr(database, "FOLDER", tmp_path)
    assert match_ends(b"xABBc") == [5]
    (path,) = tmp_path.iterdir()
    path.write_bytes(damage(whole := path.read_bytes()))
    assert match_ends(b"xABBc") == [5]
    assert path.stat().st_size == len(whole)


def test_a_read_only_installation_compiles_them_each_time(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setattr(database, "FOLDER", tmp_path / "file/cache")
    assert match_ends(b"abc") == [3]
