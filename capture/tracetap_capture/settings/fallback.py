"""What `fail_open` runs with while the settings are invalid: traffic flows, and no text is stored."""

import logging
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from tracetap_capture.settings import Settings, load_settings, read_config
from tracetap_record.errors import TracetapError

log = logging.getLogger(__name__)

# A running sidecar cannot change these: its ports and their certificates, its folder and its secret.
FIXED = ("upstream", "upstream_ca", "listen", "tls_cert", "tls_key", "admin", "otlp_listen", "out", "secret")
# Serving without these would be wrong or unsafe, so a mistake in one of them always stops the start.
_ESSENTIAL = (*FIXED, "tail_token", "fail_open")


def load_for_sidecar(config: Path | None, flags: dict[str, Any]) -> Settings:
    """Load the settings. With `fail_open`, a mistake turns capture off, since it may be in an opt-out."""
    try:
        return load_settings(config, **flags)
    except TracetapError as error:
        with suppress(ValidationError):
            if (settings := Settings(**_essential_values(config, flags), capture=False)).fail_open:
                log.error("Starting with capture off. %s", error)
                return settings
        raise


def without_text(settings: Settings) -> Settings:
    """Fall back to storing no text, when valid settings name patterns, rules or files that cannot be used."""
    unused = ("scrub_patterns", "scrub_terms_file", "tokenizer", "noise_rules_off", "labels")
    defaults = {name: Settings.model_fields[name].get_default(call_default_factory=True) for name in unused}
    return settings.model_copy(update=defaults | {"content": "none"})


def _essential_values(config: Path | None, flags: dict[str, Any]) -> dict[str, Any]:
    in_file: dict[str, Any] = {}
    with suppress(TracetapError):
        in_file = read_config(config) if config else {}
    variables = {name: os.environ.get(f"TRACETAP_{name.upper()}") or None for name in _ESSENTIAL}
    return {
        name: value
        for source in (in_file, variables, flags)
        for name in _ESSENTIAL
        if (value := source.get(name)) is not None
    }
