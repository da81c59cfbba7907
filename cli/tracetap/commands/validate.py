from dataclasses import asdict
from typing import Annotated

import typer

from tracetap.flags.data import DEFAULT_HUB, HubFlag
from tracetap.output import JsonFlag, print_json, printable
from tracetap_record.plurals import plural


def validate(
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="SOURCE...", help="Files of records, folders, S3 prefixes, sidecars or datasets."
        ),
    ],
    hub: HubFlag = DEFAULT_HUB,
    json: JsonFlag = False,
) -> None:
    """Check records against the schema, and segments against their manifests.

    Each fault is named by file, line and field. Exits 1 if there is one; unknown fields only warn.
    """
    from tracetap_store.validation import Validation

    validation, findings = Validation(), []
    faults = warnings = 0
    for finding in (finding for source in sources for finding in validation.check(source, hub)):
        warnings += finding.is_warning
        faults += not finding.is_warning
        if json:
            findings.append(asdict(finding))
            continue
        place = finding.file if finding.line is None else f"{finding.file}:{finding.line}"
        parts = (place, "warning" if finding.is_warning else None, finding.field, finding.problem)
        print(printable(": ".join(part for part in parts if part)))
    counts = {
        "records": validation.records,
        "files": validation.files,
        "faults": faults,
        "warnings": warnings,
    }
    if json:
        print_json({**counts, "findings": findings})
    else:
        print(", ".join(plural(n, noun.removesuffix("s")) for noun, n in counts.items()))
    raise typer.Exit(1 if faults else 0)
