"""Reloading the config file while traffic flows."""

import logging
import queue
import re
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from tracetap_capture.settings import MAX_CONFIG_BYTES, Settings, load_settings, read_config
from tracetap_capture.settings.fallback import FIXED
from tracetap_record.errors import TracetapError

log = logging.getLogger(__name__)

POLL_S = 0.2
SETTLE_S = 0.7  # Reload this long after the last change, because a partly written file is often valid YAML.
RETRY_S = 300.0  # Invalid settings are tried again, in case a download or a mounted file was the cause.
RELOADED = set(Settings.model_fields) - set(FIXED)
# For these settings the value that captures less wins, wherever it was set. That value sorts first.
OFF_SWITCHES = ("capture", "content", "sample_rate")
_SETTING_LINE = re.compile(rb"^[^#\n]*[:{]", re.MULTILINE)


class _FileState(NamedTuple):
    config: bytes | None
    terms: tuple[int, int, int] | None


def reloaded(current: Settings, path: Path, flags: dict[str, Any], *, may_be_empty: bool = False) -> Settings:
    """The current settings with the file's present values. Raises TracetapError for a bad file."""
    usual = load_settings(path, **flags)
    in_file = read_config(path)
    # An editor empties the file before writing it, and the default settings would capture everything.
    if not (in_file or may_be_empty or _SETTING_LINE.search(path.read_bytes())):
        raise TracetapError(f"{path} is empty. For the defaults, write `version: 1`.")
    # Load the file's values as if they were flags, so that they are validated even when overridden.
    wanted = load_settings(path, **(flags | in_file))
    changes = {}
    for name in Settings.model_fields:
        value, file_value = getattr(usual, name), getattr(wanted, name)
        if name in OFF_SWITCHES and file_value < value:
            log.warning(
                "%s: the value %s in %s overrides a flag or variable that captures more.",
                name,
                file_value,
                path,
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


def rejection_message(in_force: Settings) -> str:
    """The log line for invalid settings, with `%s` for the error."""
    if in_force.fail_open:
        return "The settings are invalid. Traffic passes, and no text is stored until they are corrected. %s"
    return "Keeping the old settings. %s"


class ConfigWatcher:
    """Polls the config and its terms file. Polling also detects Kubernetes replacing a ConfigMap's links."""

    def __init__(self, path: Path, flags: dict[str, Any], settings: Settings) -> None:
        self._path, self._flags, self._terms_path = path, flags, settings.scrub_terms_file
        self._at_start = self._read_state()
        self._edits: queue.SimpleQueue[_FileState] = queue.SimpleQueue()
        self.keeps_retrying = False

    def start(self) -> None:
        threading.Thread(target=self._watch, name="config", daemon=True).start()

    @property
    def edited(self) -> bool:
        return not self._edits.empty()

    def take_edit(self, current: Settings) -> Settings | None:
        """The settings after the next edit, or None if a file has changed again since."""
        edit = self._edits.get()
        try:
            settings = reloaded(current, self._path, self._flags)
        except TracetapError:
            if self._read_state() == edit:
                raise
            return None
        if self._read_state() != edit:
            return None
        self._terms_path = settings.scrub_terms_file
        return settings

    def _watch(self) -> None:
        latest, since, offered = self._at_start, time.monotonic(), True
        while True:
            time.sleep(POLL_S)
            if (state := self._read_state()) != latest:
                latest, since, offered = state, time.monotonic(), False
            elif (not offered or self.keeps_retrying) and time.monotonic() - since >= (
                RETRY_S if offered else SETTLE_S
            ):
                since, offered = time.monotonic(), True
                self._edits.put(state)

    def _read_state(self) -> _FileState:
        config = terms = None
        with suppress(OSError), self._path.open("rb") as file:
            config = file.read(min(self._path.stat().st_size, MAX_CONFIG_BYTES) + 1)
        with suppress(OSError):
            if self._terms_path:
                status = self._terms_path.stat()
                terms = (status.st_ino, status.st_size, status.st_mtime_ns)
        return _FileState(config, terms)
