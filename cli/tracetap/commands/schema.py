from tracetap.output import print_json
from tracetap_record.schema import json_schema


def schema() -> None:
    """Print the record's JSON Schema."""
    print_json(json_schema())
