"""Routers: which replica gets a request.

To add one, write a subclass of `Router` in a new file and list it in `ROUTINGS`.
"""

from tracetap_lab.simulate.routing.base import Router
from tracetap_lab.simulate.routing.prefix import PrefixAware
from tracetap_lab.simulate.routing.session import SessionAffinity
from tracetap_lab.simulate.routing.stateless import RandomReplica, RoundRobin
from tracetap_record.errors import TracetapError

__all__ = ["ROUTINGS", "Router", "routing_named"]

ROUTINGS: dict[str, type[Router]] = {
    "prefix": PrefixAware,
    "session": SessionAffinity,
    "least-loaded": Router,
    "round-robin": RoundRobin,
    "random": RandomReplica,
}


def routing_named(text: str) -> str:
    """The table's name for a routing as a user typed it."""
    name = text.strip().lower().replace("_", "-").removesuffix("-aware")
    if name not in ROUTINGS:
        raise TracetapError(f"No routing '{text}'. Choose from {', '.join(ROUTINGS)}.")
    return name
