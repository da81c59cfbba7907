"""The sidecar's settings: one definition for the flags, the variables, the YAML file and the reference."""

import difflib
import json
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict, SettingsError

from tracetap_capture.settings.engine import EngineSettings
from tracetap_capture.settings.labels import LabelSettings
from tracetap_capture.settings.proxy import ProxySettings
from tracetap_capture.settings.recorder import RecorderSettings
from tracetap_capture.settings.scrub import ScrubSettings
from tracetap_capture.settings.section import Section
from tracetap_capture.settings.selection import SelectionSettings
from tracetap_record.errors import TracetapError

CONFIG_VERSION = 1
MAX_CONFIG_BYTES = 16 * 2**20
SECTIONS = (ProxySettings, RecorderSettings, ScrubSettings, SelectionSettings, LabelSettings, EngineSettings)


class Settings(
    EngineSettings, LabelSettings, SelectionSettings, ScrubSettings, RecorderSettings, ProxySettings
):
    """Every section together. Building one directly reads neither the environment nor a file."""


class _Variables(BaseSettings, Settings):
    model_config = SettingsConfigDict(env_prefix="TRACETAP_", env_ignore_empty=True)


class _VariableSource(EnvSettingsSource):
    def decode_complex_value(self, field_name: str, field: FieldInfo, value: Any) -> Any:
        def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
            if len(mapping := dict(pairs)) < len(pairs):
                raise TracetapError(f"TRACETAP_{field_name.upper()} has the same name twice. Rename one.")
            return mapping

        return json.loads(value, object_pairs_hook=without_repeats)


def load_settings(config: Path | None = None, **flags: Any) -> Settings:
    """Flags win over variables, and variables over the file. A flag that is None was not given."""
    return load_section(Settings, config, **flags)


def load_section[S: Section](section: type[S], config: Path | None = None, **flags: Any) -> S:
    """The part of the settings that one command needs, from the same file and variables as the sidecar."""
    try:
        variables = _VariableSource(_Variables)()
    except SettingsError as error:
        raise TracetapError(f"Bad TRACETAP_ variable: {error}. Write lists and mappings as JSON.") from None
    given = {name: value for name, value in flags.items() if value is not None}
    values = (read_config(config) if config else {}) | variables | given
    try:
        return section.model_validate(
            {k: v for k, v in values.items() if k in section.model_fields or k not in Settings.model_fields}
        )
    except ValidationError as error:
        raise TracetapError(_explain(error.errors()[0], given, variables, config)) from None


def read_config(path: Path) -> dict[str, Any]:
    """The file's settings, unvalidated. A key may be spelled like its flag."""
    try:
        if path.stat().st_size > MAX_CONFIG_BYTES:
            raise TracetapError(
                f"The config {path} is over {MAX_CONFIG_BYTES >> 20} MB. Is it the right file?"
            )
        text = path.read_bytes()
        document = yaml.safe_load(text)
    except OSError as error:
        raise TracetapError(f"Cannot read the config {path}: {error.strerror}.") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise TracetapError(f"{path}, line {line}: not valid YAML ({error.problem}).") from None
    except (yaml.YAMLError, RecursionError, ValueError):
        raise TracetapError(f"The config {path} is not YAML that can be read. Save it as UTF-8.") from None
    if not isinstance(document, dict | None):
        raise TracetapError(f"The config {path} should hold `key: value` lines, such as `content: none`.")
    if document and (root := yaml.compose(text, yaml.SafeLoader)):
        _refuse_repeated_keys(path, root)
    values = {_setting_name(key): value for key, value in (document or {}).items()}
    if (version := values.pop("version", CONFIG_VERSION)) != CONFIG_VERSION:
        raise TracetapError(f"{path} has version {version}; this tracetap reads version {CONFIG_VERSION}.")
    return values


def _refuse_repeated_keys(path: Path, root: yaml.Node) -> None:
    """Refuse a repeated key. YAML keeps the last, which could hide a `content: none` or drop a pattern."""
    nodes, visited = [root], set()
    while nodes:
        if (node := nodes.pop()) in visited or isinstance(node, yaml.ScalarNode):
            continue
        visited.add(node)  # An alias can lead to a node again.
        if isinstance(node, yaml.SequenceNode):
            nodes += node.value
            continue
        seen = set()
        for key, value in node.value:
            if (name := _setting_name(key.value) if node is root else key.value) in seen:
                raise TracetapError(f"{path}, line {key.start_mark.line + 1}: '{key.value}' is set twice.")
            seen.add(name)
            nodes.append(value)


def _setting_name(key: object) -> str:
    return str(key).lower().replace("-", "_")


def flag_name(setting: str) -> str:
    return "--" + setting.replace("_", "-")


def _explain(
    fault: ErrorDetails, flags: dict[str, Any], variables: dict[str, Any], config: Path | None
) -> str:
    problem = fault["msg"].removeprefix("Value error, ").removeprefix("Input ").rstrip(".")
    if fault["type"] == "string_pattern_mismatch":  # Header names and short names have patterns.
        problem = "should be one short word of letters, digits, _, . and -"
    if not fault["loc"]:
        return f"Bad settings: {problem}."
    name, path = str(fault["loc"][0]), ".".join(str(part) for part in fault["loc"] if part != "[key]")
    variable = f"TRACETAP_{name.upper()}"
    if fault["type"] == "missing" and name == path:
        return f"No {name} is set. Give {flag_name(name)}, set {variable}, or put `{name}` in the config."
    where = flag_name(name) if name in flags else variable if name in variables else str(config)
    if fault["type"] == "extra_forbidden":
        close = difflib.get_close_matches(path, Settings.model_fields, n=1)
        hint = f"Did you mean '{close[0]}'?" if close else "See: tracetap run --help"
        return f"Unknown setting '{path}' in {where}. {hint}"
    return f"Bad setting '{path}' in {where}: {problem}."
