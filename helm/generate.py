"""Write the chart's files that follow from values.yaml and from the sidecar's settings.

Run after changing either: ./run.sh python helm/generate.py
"""

import json
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import yaml
from pydantic import ByteSize, SecretStr, TypeAdapter

from tracetap_capture.noise import shipped_rules
from tracetap_capture.recorder.reload import RELOADED
from tracetap_capture.settings import CONFIG_VERSION, Settings, labels
from tracetap_capture.settings.section import duration_unit, plain_type
from tracetap_capture.settings.selection import HeaderName, Label
from tracetap_record.units import DURATION_PATTERN, SIZE_PATTERN

CHART = Path(__file__).parent / "tracetap"
type Schema = dict[str, Any]

# The chart sets these from other values.
CHART_SETTINGS = {"upstream", "listen", "admin", "out", "grace_seconds", "fail_open"}
CHART_SETTINGS |= {"s3_url", "s3_endpoint", "s3_region", "otlp_endpoint"}
CONSTRAINTS = {"type", "pattern", "minLength", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}
JSON_TYPES = {str: "string", bool: "boolean", int: "integer"}

STRINGS = {"type": "array", "items": {"type": "string"}}
ARGUMENTS = {"type": "array", "items": {"type": ["string", "integer"]}}
LABELS = {"type": "object", "additionalProperties": {"type": "string"}}
NAMED = {"type": "array", "items": {"type": "object", "required": ["name"]}}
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
    "allowHosts": STRINGS,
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


def list_of(item: Schema) -> Schema:
    """Also a single item, or nothing."""
    return {"anyOf": [{"type": ["array", "null"], "items": item}, item]}


def mapping(key: Schema, value: Schema) -> Schema:
    """An empty one may be written as `[]` or left blank."""
    entries = {"propertyNames": key, "additionalProperties": value}
    return {"type": ["object", "array", "null"], "maxItems": 0} | entries


TEXT = {"type": "string", "minLength": 1}
WORD = TypeAdapter(Label).json_schema()
KEY_HASH = {"type": "string", "pattern": labels.KEY_HASH_PATTERN}
RESERVED = sorted(name for name in labels.reserved_names() if "." not in name)
LABEL_NAME = {"pattern": labels.NAME_PATTERN, "not": {"enum": RESERVED}}
LABEL_VALUE = {"type": ["string", "integer"], "minLength": 1, "maxLength": labels.MAX_VALUE_CHARS}
LABEL_HEADER = TypeAdapter(HeaderName).json_schema() | {
    "not": {"pattern": f"(?i)^({'|'.join(sorted(labels.CREDENTIAL_HEADERS))})$"},
}
CONDITIONS = dict.fromkeys(("user_agent", "path", "header", "text"), list_of(TEXT))
NOISE_RULE = closed({"name": WORD, "max_tokens": COUNT} | CONDITIONS) | {
    "required": ["name"],
    "anyOf": [{"required": [name]} for name in CONDITIONS],
}
# The settings that are lists or mappings, or that have a form of their own.
SETTING_RULES: dict[str, Schema] = {
    "gpu_ids": list_of({"type": ["string", "integer"]}),
    "key_labels": mapping(KEY_HASH, mapping(LABEL_NAME, LABEL_VALUE) | {"type": "object"}),
    "labels": mapping(LABEL_NAME, closed({"header": LABEL_HEADER, "metadata": TEXT}) | {"minProperties": 1}),
    "noise_rules": {"type": ["array", "null"], "items": NOISE_RULE},
    "noise_rules_off": list_of({"enum": [rule.name for rule in shipped_rules()]}),
    "opt_out_record_keys": list_of(KEY_HASH),
    "opt_out_text_keys": list_of(KEY_HASH),
    "otlp_listen": {"type": ["string", "null"], "pattern": "^[^/]*:[0-9]{1,5}$"},
    "scenarios": list_of(WORD),
    "scrub_patterns": mapping({"pattern": "^[A-Za-z][A-Za-z0-9_ -]{0,39}$"}, TEXT),
    "scrub_terms": list_of({"type": "string"}),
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


def values_schema() -> Schema:
    schema = value_schema("", yaml.safe_load((CHART / "values.yaml").read_text()))
    schema["required"].remove("ui")  # `helm upgrade --reuse-values` keeps the older chart's values.
    schema["properties"]["config"] = config_schema()
    schema["properties"]["global"] = {"type": "object"}  # A parent chart adds this one.
    return {"$schema": "http://json-schema.org/draft-07/schema#"} | schema


def config_schema() -> Schema:
    """What the sidecar accepts. Secrets are left out, because `config` becomes a ConfigMap."""
    settings = Settings.model_json_schema()
    fields = {
        name: setting_schema(name, field)
        for name, field in settings["properties"].items()
        if name not in CHART_SETTINGS and plain_type(Settings.model_fields[name].annotation) is not SecretStr
    }
    return closed(fields | {"version": {"const": CONFIG_VERSION}})


def setting_schema(name: str, field: Schema) -> Schema:
    """Pydantic's schema lacks what validators check and the other spellings that they accept."""
    if name in SETTING_RULES:
        return SETTING_RULES[name]
    kind, options = plain_type(Settings.model_fields[name].annotation), field.get("anyOf", [field])
    schema = {key: item for key, item in (field | options[0]).items() if key in CONSTRAINTS}
    is_optional = {"type": "null"} in options
    if kind is ByteSize or duration_unit(name):
        pattern = SIZE_PATTERN if kind is ByteSize else DURATION_PATTERN
        schema = {"type": ["number", "string"], "minimum": 0, "pattern": pattern}
        if any("gt" in one or "exclusiveMinimum" in one for one in (field, *options)):
            schema |= {"exclusiveMinimum": 0, "not": {"type": "string", "pattern": "^[0. ]+[A-Za-z ]*$"}}
    elif get_origin(kind) is Literal:
        schema = {"enum": [word for one in get_args(kind) for word in (one, one.title(), one.upper())]}
        schema["enum"] += [False] * ("off" in get_args(kind))  # YAML reads a bare `off` as false.
    elif schema.get("type") == "number":  # `--set` passes a fraction as a string.
        fraction = r"^(0?\.[0-9]+|1\.0+)$" if schema.get("maximum") == 1 else r"^0?\.[0-9]+$"
        schema |= {"type": ["number", "string"], "pattern": fraction}
    elif name.endswith("_url"):
        schema = {"type": "string", "pattern": r"^(https?://[^/ ]+|[^/ ]+:[0-9]+)(/\S*)?$"}
    elif schema.get("minLength"):  # A name, which may be a number such as 20250101.
        schema["type"] = ["string", "integer"]
    return {"anyOf": [schema, {"type": "null"}]} if is_optional else schema


def generated() -> dict[Path, str]:
    return {
        CHART / "values.schema.json": json.dumps(values_schema(), indent=1, sort_keys=True) + "\n",
        CHART / "files/reloadable.yaml": "# Written by helm/generate.py.\n" + yaml.dump(sorted(RELOADED)),
    }


if __name__ == "__main__":
    for file, text in generated().items():
        file.write_text(text)
