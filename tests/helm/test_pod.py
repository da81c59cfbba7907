"""The image and the chart on a real node. It is emulated, so everything is slow and nothing is timed."""

import base64
import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import pytest
import yaml

from tests.support.foreign_pods import production_stack_deployment
from tests.support.kubernetes import CHART, documented, example
from tests.support.node import IMAGE, NODE_PORT, emulated_node, expose
from tests.support.processes import free_port, running, tracetap, wait_for
from tests.support.servers import simulated_engine
from tests.support.tools import program

pytestmark = [pytest.mark.full, pytest.mark.timeout(3600)]

PATIENCE_S = 1200
WAIT = ["--wait", "--timeout", f"{PATIENCE_S}s"]
SLOW_NODE = [*IMAGE, "--set", f"startupSeconds={PATIENCE_S},resources.requests.cpu=300m"]
POD = "tap-tracetap-0"
# Like vLLM and llama.cpp, this drops its streams the moment it gets SIGTERM.
ENGINE = ["bash", "-c", 'trap exit TERM; tracetap engine --listen "0.0.0.0:${!#}" & wait', "engine"]
LONG_STREAM_TOKENS = 4000  # over 40 s, far past the pre-stop delay


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with emulated_node(tmp_path_factory.mktemp("node")) as node:
        yield node


@pytest.fixture
def namespace(node):
    namespace = node.cluster.restricted_namespace()
    yield namespace
    print(namespace.kubectl("get", "pods,events").stdout)
    print(namespace.kubectl("logs", "-l", "tracetap", "--all-containers", "--prefix", check=False).stdout)
    namespace.kubectl("delete", "statefulsets,deployments,replicasets,services", "--all")
    namespace.kubectl("delete", "pods", "--all", "--now")


def publish(node, namespace, service):
    """Make a Service's pods reachable at `node.url`, by a twin: Helm refuses to upgrade an edited one."""
    spec = namespace.get("service", service)["spec"]
    twin = {
        "type": "NodePort",
        "selector": spec["selector"],
        "ports": [spec["ports"][0] | {"nodePort": NODE_PORT}],
    }
    namespace.apply({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "outside"}, "spec": twin})
    wait_for(lambda: reaches_engine(node), "the node port", PATIENCE_S)


def reaches_engine(node):
    try:
        return httpx.get(f"{node.url}/health", timeout=30).is_success
    except httpx.TransportError:
        return False


def chat(client, node, text="Hello there, who are you?", tokens=5, once_started=lambda: None):
    """Stream a reply to its proper end, and return its trace id."""
    body = {"model": "m", "messages": [{"role": "user", "content": text}], "stream": True}
    body |= {"max_tokens": tokens, "ignore_eos": True}
    with client.stream("POST", f"{node.url}/v1/chat/completions", json=body, timeout=PATIENCE_S) as reply:
        assert reply.status_code == 200
        once_started()
        assert reply.read().endswith(b"data: [DONE]\n\n")
    return reply.headers["x-trace-id"]


def tailed(namespace, pod):
    command = ["exec", pod, "-c", "tracetap", "--", "tracetap", "tail", "captures", "--no-follow", "--json"]
    return {r["trace_id"]: r for r in map(json.loads, namespace.kubectl(*command).stdout.splitlines())}


@contextmanager
def forwarded_admin(namespace, folder):
    port = free_port()
    command = [program("kubectl", "k8s"), "--kubeconfig", namespace.kubeconfig, "-n", namespace.name]
    url = f"http://127.0.0.1:{port}"
    with running([*command, "port-forward", POD, f"{port}:8801"], folder / "forward.log", f"{url}/healthz"):
        yield url


def test_an_engine_and_its_sidecar_serve_record_reload_and_stop_cleanly(node, namespace, tmp_path):
    engine = {"kind": "custom", "image": "localhost/tracetap:test", "command": ENGINE, "args": ["8000"]}
    engine["resources"] = {"requests": {"cpu": "500m"}}
    (tmp_path / "values.yaml").write_text(yaml.safe_dump({"engine": engine}))
    namespace.helm("install", "tap", CHART, *SLOW_NODE, "--values", tmp_path / "values.yaml", *WAIT)
    publish(node, namespace, "tap-tracetap")
    assert "ok the engine answers" in namespace.helm("test", "tap", "--logs", *WAIT[1:]).stdout

    token = base64.b64decode(namespace.get("secret/tap-tracetap")["data"]["tail-token"]).decode()
    with forwarded_admin(namespace, tmp_path) as admin:

        def record_of(trace_id):
            command = ["tail", admin, "--no-follow", "--json", "--where", f'trace_id == "{trace_id}"']
            line = wait_for(
                lambda: tracetap(*command, env={"TRACETAP_TAIL_TOKEN": token}).stdout, "a record", 300
            )
            return json.loads(line)

        record = record_of(chat(httpx, node, "Write to ann@example.org"))
        assert re.fullmatch(r"Write to \W?EMAIL\S+", record["messages"][0]["content"])
        assert record["completion"]["usage"]["completion_tokens"] == 5
        assert record["server_metrics"]["prefill_dur_ms"] > 0
        assert record["engine"]["replica"] == POD

        namespace.shell(
            documented("runbook", "config.capture=false").replace("capture=false", "content=none")
        )
        wait_for(
            lambda: "tracetap_storing_text 0" in httpx.get(f"{admin}/metrics", timeout=60).text, "reload", 300
        )
        textless = record_of(chat(httpx, node, "A confidential plan"))
        assert "confidential" not in json.dumps(textless)
        assert textless["instance"] == record["instance"]  # the same start of the same sidecar

    every_replica = documented("kubernetes", "exec -it").strip() + " --no-follow --json"
    assert record["request_id"] in namespace.shell(every_replica).stdout

    rotate = documented("runbook", "openssl rand")
    last = chat(httpx, node, tokens=LONG_STREAM_TOKENS, once_started=lambda: namespace.shell(rotate))
    namespace.kubectl("rollout", "status", "statefulset/tap-tracetap", *WAIT[1:])
    wait_for(lambda: reaches_engine(node), "the new pod", PATIENCE_S)
    rotated = chat(httpx, node)
    kept = wait_for(lambda: rotated in (found := tailed(namespace, POD)) and found, "the record", 300)
    assert kept.keys() == {record["trace_id"], textless["trace_id"], last, rotated}
    assert kept[last]["completion"]["usage"]["completion_tokens"] == LONG_STREAM_TOKENS
    assert kept[rotated]["key_id"] != kept[last]["key_id"]

    namespace.shell(
        documented("runbook", "--older-than").replace("--older-than 30d", f"--trace-id {last} --yes")
    )
    assert tailed(namespace, POD).keys() == kept.keys() - {last}


def test_a_gateways_rolling_update_loses_no_stream_and_no_record(node, namespace, tmp_path):
    stop, served = threading.Event(), []

    def keep_chatting(tokens):
        with httpx.Client() as pooled:
            while not stop.is_set():
                served.append(chat(pooled, node, tokens=tokens))

    def tags():
        return [pod["metadata"]["labels"].get("round") for pod in namespace.get("pods", "-l", "tracetap")]

    with simulated_engine(tmp_path, "--speed", "0.1") as engine, ThreadPoolExecutor() as pool:
        expose(namespace, "vllm", 8000, httpx.URL(engine).port)
        namespace.helm("install", "tap", CHART, *example("gateway"), *SLOW_NODE, *WAIT)
        publish(node, namespace, "tap-tracetap")
        clients = [pool.submit(keep_chatting, tokens) for tokens in (20, 20, 300, 300)]
        try:
            for partition, expected in ((1, [None, "second"]), (0, ["second", "second"])):
                values = f"podLabels.round=second,partition={partition}"
                namespace.helm("upgrade", "tap", CHART, "--reuse-values", "--set", values)
                namespace.kubectl("rollout", "status", "statefulset/tap-tracetap", *WAIT[1:])
                assert tags() == expected
        finally:
            stop.set()
        for client in clients:
            client.result()

    def recorded():
        return tailed(namespace, POD) | tailed(namespace, "tap-tracetap-1")

    wait_for(lambda: recorded().keys() == set(served), f"all {len(served)} records", 300)
    print(f"{len(served)} streams")


def test_a_patched_pod_is_recorded_on_the_port_that_routers_call(node, namespace):
    deployment = production_stack_deployment("localhost/tracetap:test", ENGINE)
    target = f"deployment/{deployment['metadata']['name']}"
    namespace.apply(deployment)
    # A Service called tracetap gives the pod TRACETAP_PORT and its like, which are not settings.
    namespace.kubectl("expose", target, "--name=tracetap", "--port=80", "--target-port=container-port")
    values = "s3.url=,s3.existingSecret=,patch.args={--port,8001}"
    flags = [*example("patch-production-stack"), *SLOW_NODE, "--set", values]
    namespace.shell(namespace.helm("install", "tap", CHART, *flags).stdout.split("\n\n")[1])
    namespace.kubectl("rollout", "status", target, *WAIT[1:])
    publish(node, namespace, "tracetap")
    assert "ok the engine answers" in namespace.helm("test", "tap", "--logs", *WAIT[1:]).stdout
    trace_id = chat(httpx, node)
    wait_for(lambda: trace_id in tailed(namespace, target), "the record", 300)
