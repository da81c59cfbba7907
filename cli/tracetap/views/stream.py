"""Records printed as they come."""

import sys

from rich.text import Text

from tracetap.output import print_json, stdout
from tracetap.views.line import heading, request_line, text_lines
from tracetap_record.record import Record


class RecordPrinter:
    def __init__(self, *, json: bool = False, text: bool = False) -> None:
        self._json, self._text, self.shown = json, text, 0
        self._needs_heading = stdout.is_terminal  # A pipe gets exactly one line per request.

    def show(self, record: Record) -> None:
        self.shown += 1
        if self._json:
            return print_json(record, indent=False)
        lines = [request_line(record), *(text_lines(record) if self._text else ())]
        if self._needs_heading:
            lines.insert(0, heading(record))
            self._needs_heading = False
        if stdout.is_terminal:
            stdout.print(Text("\n").join(lines), no_wrap=True, overflow="ellipsis")
        else:
            print(*(line.plain for line in lines), sep="\n", file=sys.stdout, flush=True)
