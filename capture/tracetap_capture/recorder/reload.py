"""The off switch: following edits of the config file while traffic flows."""

import logging
import queue
import threading
import time
from pathlib import Path
from typing import Any

from tracetap_capture.errors import TracetapError
from tracetap_capture.settings import MAX_CONFIG_BYTES, Settings, load_settings, read_config
from tracetap_capture.settings.scrub import ScrubSettings
from tracetap_capture.settings.selection import SelectionSettings

log = logging.getLogger(__name__)

POLL_S = 0.2
SETTLE_S = 0.7  # Half a file is often valid YAML, so an edit counts only once it has stood this long.
RELOADED = {"capture", *ScrubSettings.model_fields, *SelectionSettings.model_fields} - {"secret", "tokenizer"}
# For these the value that captures less wins, wherever it was set. Each sorts with that value first.
RESTRAINTS = ("capture", "content", "sample_rate")


def reloaded(current: Settings, path: Path, flags: dict[str, Any]) -> Settings:
    """The current settings with the file's present values. Raises TracetapError for a bad file."""
    usual = load_settings(path, **flags)
    in_file = read_config(path)
    # As flags, the file's values win, so they are checked even where something else overrides them.
    wanted = load_settings(path, **(flags | in_file))
    changes = {}
    for name in Settings.model_fields:
        value, file_value = getattr(usual, name), getattr(wanted, name)
        if name in RESTRAINTS and file_value < value:
            log.warning(
                "%s: %s from %s wins over a flag or variable that captures more.", name, file_value, path
            )
            value = file_value
        elif name in RELOADED and file_value != value:
            log.warning("%s in %s has no effect: a flag or variable overrides it.", name, path)
        if value == getattr(current, name):
            continue
        if name in RELOADED:
            changes[name] = value
        else:
            log.warning("The change of %s in %s needs a restart.", name, path)
    return current.model_copy(update=changes)


class ConfigWatcher:
    """Compares the file's bytes, which also sees a ConfigMap's swap of symbolic links."""

    def __init__(self, path: Path, flags: dict[str, Any]) -> None:
        self._path, self._flags = path, flags
        self._settled = self._read()
        self._edits: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()

    def start(self) -> None:
        threading.Thread(target=self._watch, name="config", daemon=True).start()

    @property
    def edited(self) -> bool:
        return not self._edits.empty()

    def take_edit(self, current: Settings) -> Settings | None:
        """The settings after the next edit, or None if the file has changed again since."""
        content = self._edits.get()
        try:
            if not read_config(self._path) and not (content or b"").strip():
                raise TracetapError(f"{self._path} is empty. For the defaults, write `version: 1`.")
            settings = reloaded(current, self._path, self._flags)
        except TracetapError:
            if self._read() == content:
                raise
            return None
        return settings if self._read() == content else None

    def _watch(self) -> None:
        latest, since, offered = self._settled, 0.0, True
        while True:
            time.sleep(POLL_S)
            if (content := self._read()) != latest:
                latest, since, offered = content, time.monotonic(), False
            elif not offered and time.monotonic() - since >= SETTLE_S:
                offered = True
                self._edits.put(content)

    def _read(self) -> bytes | None:
        try:
            with self._path.open("rb") as file:
                return file.read(min(self._path.stat().st_size, MAX_CONFIG_BYTES) + 1)
        except OSError:
            return None
