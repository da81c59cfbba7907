"""Which of the target's models answers for each model that the records name."""

from dataclasses import dataclass

from tracetap_capture.engines.table import abilities_of
from tracetap_lab.replay.apis import fallback_writer, writer_for
from tracetap_lab.replay.target import MISSING_ROUTE_STATUSES, Target
from tracetap_record import fields
from tracetap_record.errors import TracetapError
from tracetap_record.record import Record
from tracetap_record.routes import CHAT, Api

MAX_NAMED = 5


@dataclass(frozen=True, slots=True)
class RequestedModel:
    name: str | None
    is_binding: bool  # The target must serve this very model.
    api: Api = CHAT


def requested_model(record: Record) -> RequestedModel:
    """The model to ask for. It is not binding for a public trace, or if the captured engine ignored it."""
    was_checked = abilities_of((record.get("engine") or {}).get("name")).checks_model
    is_ours = record.get("origin") not in ("imported", "synthetic")
    return RequestedModel(record.get("model"), is_ours and was_checked, fields.api_traits(record))


def choose_model(wanted: RequestedModel, target: Target) -> str:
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


def _try_model(name: str, wanted: RequestedModel, target: Target) -> str:
    """Check the model's name with a request for one token, for a target that lists no models."""
    reply = target.try_request(fallback_writer(wanted.api), name)
    if reply.status_code in MISSING_ROUTE_STATUSES and writer_for(wanted.api) != fallback_writer(wanted.api):
        reply = target.try_request(writer_for(wanted.api), name)
    if not reply.is_success:
        raise TracetapError(
            f"{target.url} lists no models, and answers {reply.status_code} to a request for '{name}'. "
            "Check that --target is an OpenAI-compatible server, and name its model with --model."
        )
    return name
