"""Health checks, probes and monitors: traffic that is counted, but kept out of the capture."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import cache
from importlib.resources import files

import yaml

from tracetap_capture.settings.selection import NoiseRule, SelectionSettings
from tracetap_record.errors import TracetapError
from tracetap_record.fields import texts
from tracetap_record.record import Record


@cache
def shipped_rules() -> list[NoiseRule]:
    rules = yaml.safe_load(files("tracetap_capture").joinpath("noise_rules.yaml").read_bytes())
    return [NoiseRule(**rule) for rule in rules]


def _normalised(text: str) -> str:
    return " ".join(text.lower().split()).rstrip(".!?。")


class _Matcher:
    def __init__(self, rule: NoiseRule) -> None:
        self.rule = rule
        self._agents = [agent.lower() for agent in rule.user_agent]
        self._texts = {_normalised(text) for text in rule.text}
        pairs = (header.lower().partition(":") for header in rule.header)
        self._headers = [(name.strip(), value.strip()) for name, _, value in pairs]

    def matches(self, record: Record, headers: Mapping[str, str], agent: str, text: str | None) -> bool:
        if self._texts and text not in self._texts:
            return False
        if self._agents and not (agent and any(part in agent for part in self._agents)):
            return False
        if self._headers and not any(
            name in headers and value in ("", headers[name].strip().lower()) for name, value in self._headers
        ):
            return False
        if self.rule.path and not any(
            fnmatchcase(record.get("endpoint") or "", glob) for glob in self.rule.path
        ):
            return False
        asked = (record.get("sampling") or {}).get("max_tokens")
        return self.rule.max_tokens is None or (asked is not None and 0 <= asked <= self.rule.max_tokens)


class NoiseRules:
    def __init__(self, settings: SelectionSettings) -> None:
        names = [rule.name for rule in shipped_rules()]
        if unknown := [name for name in settings.noise_rules_off if name not in names]:
            raise TracetapError(
                f"noise_rules_off names '{unknown[0]}'; the shipped rules are {', '.join(names)}."
            )
        shipped = [rule for rule in shipped_rules() if rule.name not in settings.noise_rules_off]
        self._matchers = [_Matcher(rule) for rule in (*settings.noise_rules, *shipped)]
        self._without_text_or_headers = [
            m for m in self._matchers if not (m.rule.text or m.rule.user_agent or m.rule.header)
        ]
        # A longer message cannot match any rule, even with extra spaces, so it is not examined.
        self._longest_text = 20 + 2 * max((len(t) for m in self._matchers for t in m.rule.text), default=0)

    def match(self, record: Record, headers: Mapping[str, str] | None = None) -> str | None:
        """The name of the first rule that the request meets. Header names are in lower case."""
        headers = headers or {}
        agent, text = headers.get("user-agent", "").lower(), _only_text(record, self._longest_text)
        matchers = self._matchers if text is not None or headers else self._without_text_or_headers
        return next((m.rule.name for m in matchers if m.matches(record, headers, agent, text)), None)


def _only_text(record: Record, max_chars: int) -> str | None:
    """What the user said, if it is short and there is no conversation around it."""
    turns = [m for m in record.get("messages") or () if m["role"] not in ("system", "developer")]
    text = "".join(texts(turns[0])) if len(turns) == 1 else ""
    return _normalised(text) if 0 < len(text) <= max_chars else None
