"""What the main process and a worker tell each other. It travels like the recorder's messages."""

from dataclasses import dataclass

from tracetap_addons.traffic_metrics import OpenRequest
from tracetap_capture.engines.asks import Asks
from tracetap_capture.exchange import Ending
from tracetap_capture.recorder.ledger import Tally
from tracetap_capture.settings import Settings

TICK_S = 0.1  # Each side learns of a change within about this time.


@dataclass(frozen=True, repr=False)
class Instructions:
    """Sent to a worker at its start, and whenever a value changes."""

    settings: Settings
    asks: Asks
    is_retiring: bool  # SIGUSR1 came.
    stop_signals: int
    is_surplus: bool  # `workers` was lowered: take no new connection, and exit after the last one.


@dataclass(frozen=True, repr=False)
class Status:
    """Comes first in each batch from a worker. The recorder's orders follow it."""

    totals: Tally  # since the worker's start
    in_flight: int
    waiting: list[OpenRequest]  # the requests without a first token
    ended: list[tuple[OpenRequest, Ending, float]]  # since the last status, each with its duration
