"""The pods that the chart's patch is for, reduced to what the patch meets."""

import yaml

from tests.support.kubernetes import CHART

RESTRICTED = yaml.safe_load((CHART / "values.yaml").read_text())["securityContext"]


def production_stack_deployment(image="vllm/vllm-openai", command=("vllm", "serve", "a-model")):
    """The layout of vllm-stack 0.1.12: all flags in `command`, a named port, and three probes on it."""
    probe = {"httpGet": {"path": "/health", "port": 8000}, "timeoutSeconds": 20, "failureThreshold": 100}
    container = {
        "name": "vllm",
        "image": image,
        "command": [*command, "--host", "0.0.0.0", "--port", "8000"],
        "ports": [{"name": "container-port", "containerPort": 8000}],
        "resources": {"requests": {"cpu": "300m"}},
        "securityContext": RESTRICTED,
        "volumeMounts": [{"name": "shm", "mountPath": "/dev/shm"}],
    } | dict.fromkeys(("startupProbe", "readinessProbe", "livenessProbe"), probe)
    pod = {"containers": [container], "volumes": [{"name": "shm", "emptyDir": {"medium": "Memory"}}]}
    labels = {"model": "llama3", "app.kubernetes.io/name": "llama3"}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "vllm-llama3-deployment-vllm"},
        "spec": {
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": pod},
        },
    }
