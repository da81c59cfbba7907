"""Usage totals as a report."""

from decimal import Decimal
from typing import Any

from tracetap_analysis.reports import Report, Table, short_name
from tracetap_analysis.reports.missing import say_what_is_missing
from tracetap_analysis.usage.totals import ESTIMATED, IDLE, UsageTotals
from tracetap_store.reader import Requests

_HIDDEN_WHEN_ZERO = (*ESTIMATED, "unrecorded_requests", "estimated_cost")


def usage_report(requests: Requests, totals: UsageTotals) -> Report:
    columns = [name for name in totals.columns if name not in _HIDDEN_WHEN_ZERO or totals.total[name]]
    first = totals.by[0]
    lines = [*totals.rows, *({first: IDLE} | line for line in totals.idle)]
    lines.sort(key=lambda line: line.get("period", ""))
    lines.insert(len(lines) if totals.every else -1, {first: "(all requests)"} | totals.total)
    cost_places = 2 if totals.total.get("cost", 0) >= 10 else 4

    def shown(line: dict[str, Any], column: str) -> object:
        if column not in line:
            return ""
        if column == "period":
            return line[column][: 16 if totals.every == "hour" else 10].replace("T", " ")
        if column in ("engine_seconds", "cost", "estimated_cost"):
            return round(Decimal(line[column]), 1 if column == "engine_seconds" else cost_places)
        return "(none)" if line[column] is None else line[column]

    headings = [f"{totals.every} (UTC)" if name == "period" else name for name in columns]
    report = Report(
        f"Usage of {short_name(requests.name)}",
        notes=totals.notes,
        tables=[Table("", headings, [[shown(line, column) for column in columns] for line in lines])],
        data={
            "by": totals.by,
            "every": totals.every,
            "rows": totals.rows,
            "total": totals.total,
            "idle": totals.idle,
        },
    )
    return say_what_is_missing(report, requests)
