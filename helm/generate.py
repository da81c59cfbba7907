"""Write the chart's files that follow from values.yaml and from the sidecar's settings.

Run after changing either: ./run.sh python helm/generate.py
"""

import json
from pathlib import Path
from typing import Any

import yaml

from tracetap_capture.recorder.reload import RELOADED
from tracetap_capture.settings import CONFIG_VERSION, Settings

CHART = Path(__file__).parent / "tracetap"
type Schema = dict[str, Any]

# The chart sets these from other values.
CHART_SETTINGS = {"upstream", "listen", "admin", "out", "grace_seconds", "s3_url"}
JSON_TYPES = {str: "string", bool: "boolean", int: "integer"}

STRINGS = {"type": "array", "items": {"type": "string"}}
ARGUMENTS = {"type": "array", "items": {"type": ["string", "integer"]}}
LABELS = {"type": "object", "additionalProperties": {"type": "string"}}
NAMED = {"type": "array", "items": {"type": "object", "required": ["name"]}}
KEY_HASHES = {"type": "array", "items": {"type": "string", "pattern": "^[0-9a-f]{16}$"}}
PORT = {"minimum": 1, "maximum": 65535}
COUNT = {"type": ["integer", "null"], "minimum": 0}
QUANTITY = {"type": ["string", "number"], "pattern": r"^[0-9]+(\.[0-9]+)?([mkMGTPE]|[KMGTPE]i)?$"}


def closed(properties: Schema) -> Schema:
    return {"type": "object", "additionalProperties": False, "properties": properties}


def kubernetes_fields(names: str) -> Schema:
    """The API server checks what is inside."""
    return closed({name: {} for name in names.split()})


AMOUNTS = {"type": "object", "additionalProperties": QUANTITY}
RESOURCES = closed({"requests": AMOUNTS, "limits": AMOUNTS, "claims": NAMED})
SECURITY = "appArmorProfile runAsGroup runAsNonRoot runAsUser seLinuxOptions seccompProfile windowsOptions"
CONTAINER_SECURITY = kubernetes_fields(
    f"{SECURITY} allowPrivilegeEscalation capabilities privileged procMount readOnlyRootFilesystem"
)
POD_SECURITY = kubernetes_fields(
    f"{SECURITY} fsGroup fsGroupChangePolicy seLinuxChangePolicy supplementalGroups"
    " supplementalGroupsPolicy sysctls"
)
PEERS = {"type": "array", "items": kubernetes_fields("ipBlock namespaceSelector podSelector")}

# What a value's default does not say about it, by its whole path or else by its own key.
RULES: dict[str, Schema] = {
    "affinity": kubernetes_fields("nodeAffinity podAffinity podAntiAffinity"),
    "annotations": LABELS,
    "args": ARGUMENTS,
    "clients": PEERS,
    "command": STRINGS,
    "engine.kind": {"enum": ["", "vllm", "sglang", "llamacpp", "custom"]},
    "enginePort": PORT,
    "env": {"type": "array", "items": kubernetes_fields("name value valueFrom") | {"required": ["name"]}},
    "fullnameOverride": {"pattern": "^([a-z][-a-z0-9]*)?$"},
    "gpus": COUNT,
    "healthPath": {"pattern": "^/"},
    "imagePullSecrets": NAMED,
    "interval": {"pattern": "^([0-9]+(ms|s|m|h))+$"},
    "labels": LABELS,
    "maxUnavailable": {"type": ["integer", "string"], "minimum": 0, "pattern": "^[0-9]+%$"},
    "monitors": PEERS,
    "nodeSelector": LABELS,
    "patch.existingArgs": ARGUMENTS,
    "patch.readinessPath": {"pattern": "^(/|$)"},
    "patch.target": {"pattern": "^((deployment|statefulset|inferenceservice)/[a-z0-9.-]+)?$"},
    "persistence.size": {"pattern": "^[1-9][0-9]*[MGT]i?$"},
    "podAnnotations": LABELS,
    "podLabels": LABELS,
    "podSecurityContext": POD_SECURITY,
    "port": PORT,
    "pullPolicy": {"enum": ["Always", "IfNotPresent", "Never"]},
    "replicas": COUNT,
    "resources": RESOURCES,
    "s3.url": {"pattern": "^(s3://[^/ ]+(/.*)?)?$"},
    "securityContext": CONTAINER_SECURITY,
    "service.type": {"enum": ["ClusterIP", "NodePort", "LoadBalancer"]},
    "startupSeconds": {"minimum": 1},
    "tolerations": {
        "type": "array",
        "items": kubernetes_fields("effect key operator tolerationSeconds value"),
    },
    "topologySpreadConstraints": {"type": "array", "items": {"type": "object"}},
    "volumeMounts": NAMED,
    "volumes": NAMED,
}


def value_schema(path: str, default: object) -> Schema:
    rule = RULES.get(path) or RULES.get(path.rpartition(".")[2], {})
    if "type" in rule:
        return rule
    if isinstance(default, dict):
        fields = {key: value_schema(f"{path}.{key}".lstrip("."), item) for key, item in default.items()}
        # Helm drops a key that is set to null, and the templates expect those that have a default.
        needed = [key for key, field in fields.items() if default[key] and field not in RULES.values()]
        return closed(fields) | ({"required": needed} if needed else {})
    kind = JSON_TYPES[type(default)]
    return {"type": kind} | ({"minimum": 0} if kind == "integer" else {}) | rule


def constraints(schema: Any, names: bool = False) -> Any:
    """A setting's schema without its prose, so that rewording one leaves the chart alone."""
    if isinstance(schema, list):
        return [constraints(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    if not names and schema.get("type") == "number":  # `--set` passes a fraction as a string.
        fraction = r"^(0?\.[0-9]+|1\.0+)$" if schema.get("maximum") == 1 else r"^[0-9]*\.[0-9]+$"
        schema = schema | {"type": ["number", "string"], "pattern": fraction}
    return {
        key: constraints(item, names=not names and key in ("properties", "$defs"))
        for key, item in schema.items()
        if names or key not in ("title", "description", "default", "format")
    }


def values_schema() -> Schema:
    settings = constraints(Settings.model_json_schema())
    # Secrets stay out of `config`, which becomes a ConfigMap. A list of API keys may hold only their hashes.
    allowed = {
        name: KEY_HASHES if field.get("items", {}).get("writeOnly") else field
        for name, field in settings["properties"].items()
        if name not in CHART_SETTINGS and not any(kind.get("writeOnly") for kind in field.get("anyOf", []))
    }
    schema = value_schema("", yaml.safe_load((CHART / "values.yaml").read_text()))
    schema["properties"]["config"] = closed(allowed | {"version": {"const": CONFIG_VERSION}})
    # A parent chart adds this one.
    schema["properties"]["global"] = {"type": "object"}
    definitions = {"$defs": settings["$defs"]} if "$defs" in settings else {}
    return {"$schema": "http://json-schema.org/draft-07/schema#"} | schema | definitions


def generated() -> dict[Path, str]:
    return {
        CHART / "values.schema.json": json.dumps(values_schema(), indent=1, sort_keys=True) + "\n",
        CHART / "files/reloadable.yaml": "# Written by helm/generate.py.\n" + yaml.dump(sorted(RELOADED)),
    }


if __name__ == "__main__":
    for file, text in generated().items():
        file.write_text(text)
