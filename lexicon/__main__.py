"""Write one trie for each script, and beside it one byte for each word."""

import gc
from collections.abc import Mapping
from pathlib import Path

import marisa_trie

from lexicon import chinese, hindi, japanese, latin, russian
from lexicon.sources import HERE, installed


def _write(path: Path, entries: Mapping[str, str]) -> None:
    trie = marisa_trie.Trie(entries, num_tries=1)
    values = bytearray(len(trie))
    for word, number in trie.iteritems():
        values[number] = ord(entries[word])
    _replace(path.with_suffix(".trie"), trie.tobytes())
    _replace(path.with_suffix(".values"), values)


def _replace(path: Path, data: bytes | bytearray) -> None:
    path.unlink(missing_ok=True)  # A running recorder keeps the old file mapped.
    path.write_bytes(data)


def main(out: Path) -> None:
    gc.disable()  # It would walk the millions of strings again and again.
    out.mkdir(exist_ok=True)
    words = latin.entries()
    _write(out / "words", words | russian.entries() | hindi.entries())
    _write(out / "spelling", latin.spelling_weights(words))
    _write(out / "chinese", chinese.entries())
    _write(out / "japanese", japanese.entries())
    (out / "chat_names.txt").write_text("\n".join(latin.chat_names() + russian.chat_names()), "utf-8")
    (out / "chinese_pairs.txt").write_text("\n".join(chinese.common_pairs()), "utf-8")
    notices = (HERE / "NOTICE", installed("ipadic") / "dicdir/COPYING")
    (out / "NOTICE").write_bytes(b"\n".join(path.read_bytes() for path in notices))


if __name__ == "__main__":
    main(HERE.parent / "capture/tracetap_capture/scrub/names/data")
