"""Which of the target's models answers each model that DATA names."""

from dataclasses import dataclass

from tracetap_capture.engines.table import abilities_of
from tracetap_lab.replay.target import Target
from tracetap_record.errors import TracetapError
from tracetap_record.record import Record

MAX_NAMED = 5


@dataclass(frozen=True, slots=True)
class Wanted:
    name: str | None
    is_binding: bool  # Another model would make it another experiment.
    endpoint: str | None = None


def wanted_by(record: Record) -> Wanted:
    """A public trace's model is history, and so is a name that the capturing engine never looked at."""
    was_checked = abilities_of((record.get("engine") or {}).get("name")).checks_model
    is_ours = record.get("origin") not in ("imported", "synthetic")
    return Wanted(record.get("model"), is_ours and was_checked, record.get("endpoint"))


def choose_model(wanted: Wanted, target: Target) -> str:
    name = wanted.name
    if name and (name in target.models or (target.engine and name in target.engine.models)):
        return name
    if target.models and (target.abilities.stands_in_for_any_model or not (name and wanted.is_binding)):
        return target.models[0]
    if name and not target.models:
        return _try_model(name, wanted, target)
    if not name:
        return _try_model("default", wanted, target)
    served = ", ".join(target.models[:MAX_NAMED])
    raise TracetapError(
        f"{target.url} does not serve the model '{name}', only: {served}. "
        f"To use that instead, add: --model {target.models[0]}"
    )


def _try_model(name: str, wanted: Wanted, target: Target) -> str:
    """The target lists no models, so only a request of one token can tell."""
    if (wanted.endpoint or "").endswith("/v1/completions"):
        reply = target.ask("/v1/completions", {"model": name, "prompt": "one", "max_tokens": 1})
    else:
        messages = [{"role": "user", "content": "one"}]
        reply = target.ask("/v1/chat/completions", {"model": name, "messages": messages, "max_tokens": 1})
    if not reply.is_success:
        raise TracetapError(
            f"{target.url} lists no models, and answers {reply.status_code} to a request for '{name}'. "
            "Check that --target is an OpenAI-compatible server, and name its model with --model."
        )
    return name
