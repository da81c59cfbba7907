"""The chart against a real API server. Pods are admitted, under the restricted level, and never run."""

import pytest

from tests.support.foreign_pods import production_stack_deployment
from tests.support.kubernetes import CHART, control_plane, documented, example, helm_template
from tests.support.processes import wait_for

OURS = ["--selector", "tracetap=tap-tracetap"]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with control_plane(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture
def namespace(cluster):
    return cluster.restricted_namespace()


def admitted_pods(namespace, count):
    wait_for(lambda: len(namespace.get("pods", *OURS)) == count, f"{count} pods", timeout=120)
    return namespace.get("pods", *OURS)


def uids(objects):
    return {item["metadata"]["uid"] for item in objects}


@pytest.mark.parametrize(("name", "pods"), [("gateway-s3", 2), ("vllm", 1), ("sglang", 1), ("llamacpp", 1)])
def test_each_example_installs_upgrades_and_uninstalls(namespace, name, pods):
    assert "PodSecurity" not in namespace.helm("install", "tap", CHART, *example(name)).stderr
    admitted_pods(namespace, pods)
    namespace.helm("upgrade", "tap", CHART, "--reuse-values", "--set", "image.tag=next")
    namespace.helm("uninstall", "tap")
    admitted_pods(namespace, 0)


def test_the_namespace_does_refuse_a_pod_that_may_gain_privileges(namespace):
    flags = ["--set", "securityContext.allowPrivilegeEscalation=true"]
    namespace.helm("install", "tap", CHART, *example("gateway"), *flags)
    wait_for(lambda: any("violates PodSecurity" in event["message"] for event in namespace.get("events")))
    assert not namespace.get("pods")


def test_the_secret_and_volumes_survive_upgrades_and_uninstalling(namespace):
    namespace.helm("install", "tap", CHART, *example("gateway"))
    admitted_pods(namespace, 2)
    secret, claims = namespace.get("secret/tap-tracetap")["data"], uids(namespace.get("pvc"))
    assert (len(claims), len(set(secret.values()))) == (2, 3)

    namespace.helm("upgrade", "tap", CHART, *example("gateway"), "--set", "image.tag=next,replicas=1")
    assert namespace.get("secret/tap-tracetap")["data"] == secret
    namespace.helm("uninstall", "tap")
    admitted_pods(namespace, 0)
    namespace.helm("install", "tap", CHART, *example("gateway"))
    admitted_pods(namespace, 2)
    assert namespace.get("secret/tap-tracetap")["data"] == secret
    assert uids(namespace.get("pvc")) == claims

    namespace.helm("uninstall", "tap")
    # No controller here takes a claim's protection off, so its deletion would never end.
    namespace.shell(documented("runbook", "delete pvc").strip() + " --wait=false")
    assert not namespace.get("secrets")
    assert all("deletionTimestamp" in claim["metadata"] for claim in namespace.get("pvc"))


def test_the_off_switch_changes_the_config_map_and_no_pod(namespace):
    namespace.helm("install", "tap", CHART, *example("gateway"))
    admitted_pods(namespace, 2)
    namespace.shell(documented("runbook", "config.capture=false"))
    assert "capture: false" in namespace.get("configmap/tap-tracetap")["data"]["config.yaml"]
    assert namespace.get("statefulset/tap-tracetap")["metadata"]["generation"] == 1


def test_a_rollback_replaces_a_pod_that_never_got_ready(namespace):
    def images():
        return {pod["spec"]["containers"][0]["image"].split(":")[1] for pod in namespace.get("pods", *OURS)}

    namespace.helm("install", "tap", CHART, *example("gateway"), "--set", "image.tag=good")
    admitted_pods(namespace, 2)
    namespace.helm("upgrade", "tap", CHART, "--reuse-values", "--set", "image.tag=bad")
    wait_for(lambda: "bad" in images(), "the bad pod")
    namespace.shell(documented("runbook", "helm rollback").strip() + " --watch=false")
    wait_for(lambda: "bad" not in images(), "the bad pod to go")
    admitted_pods(namespace, 2)


def test_a_rotated_secret_is_not_undone_by_an_upgrade_or_by_going_back(namespace):
    namespace.helm("install", "tap", CHART, *example("gateway"))
    old = namespace.get("secret/tap-tracetap")["data"]
    kept = namespace.shell(documented("runbook", "openssl rand") + "base64 -w0 old-secret").stdout
    assert kept.endswith(old["secret"])
    new = namespace.get("secret/tap-tracetap")["data"]
    assert (new["secret"] == old["secret"], new["tail-token"] == old["tail-token"]) == (False, True)
    for way_back in ("helm rollback tap", documented("runbook", "--revision")):
        namespace.helm("upgrade", "tap", CHART, "--reuse-values", "--set", "config.content=none")
        namespace.shell(way_back)
        assert "content" not in namespace.get("configmap/tap-tracetap")["data"]["config.yaml"]
        assert namespace.get("secret/tap-tracetap")["data"] == new


def test_volumes_grow_as_the_runbook_says_and_no_other_way(namespace):
    namespace.helm("install", "tap", CHART, *example("gateway"), "--set", "persistence.storageClass=grows")
    pods = uids(admitted_pods(namespace, 2))
    refused = namespace.helm(
        "upgrade", "tap", CHART, "--reuse-values", "--set", "persistence.size=50Gi", check=False
    )
    assert "persistence.size and persistence.storageClass cannot change" in refused.stderr

    storage = {"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": "grows"}}
    namespace.apply(storage | {"provisioner": "example.com/none", "allowVolumeExpansion": True})
    for claim in namespace.get("pvc"):
        bound = ["--subresource=status", "-p", '{"status": {"phase": "Bound"}}']
        namespace.kubectl("patch", "pvc", claim["metadata"]["name"], *bound)
    namespace.shell(documented("runbook", "--cascade=orphan"))
    assert [claim["spec"]["resources"]["requests"]["storage"] for claim in namespace.get("pvc")] == [
        "50Gi"
    ] * 2
    assert uids(admitted_pods(namespace, 2)) == pods


def test_a_canary_gets_the_sidecar_beside_untouched_replicas(namespace):
    namespace.apply(production_stack_deployment())
    namespace.helm("install", "tap", CHART, *example("patch-production-stack"))
    namespace.shell(documented("runbook", "canary"))
    (canary,) = admitted_pods(namespace, 1)
    assert canary["metadata"]["labels"]["model"] == "llama3"
    assert namespace.get("deployment/vllm-llama3-deployment-vllm")["metadata"]["generation"] == 1


def test_the_web_apps_pod_is_admitted_and_leaves_the_sidecars_alone(namespace):
    namespace.helm("install", "tap", CHART, *example("gateway-s3"))
    namespace.shell(documented("kubernetes", "ui.enabled").partition("kubectl port-forward")[0])
    wait_for(lambda: namespace.get("pods", "-l", "tracetap-ui=tap-tracetap"), "the web app's pod")
    assert namespace.get("deployment/tap-tracetap")["metadata"]["generation"] == 1


def test_the_longest_release_name_and_the_test_pod_are_accepted(namespace):
    release = "a.long-" + "name" * 11 + "-x"
    manifests = helm_template(*example("gateway"), "--namespace", namespace.name, release=release).stdout
    namespace.kubectl("apply", "--validate=strict", "--filename", "-", input=manifests)
    wait_for(lambda: len(namespace.get("pods")) == 3, "two replicas and the test's pod")


def test_the_patch_takes_over_a_production_stack_pods_port_and_can_be_undone(namespace):
    deployment = production_stack_deployment()
    target = f"deployment/{deployment['metadata']['name']}"
    namespace.apply(deployment)
    original = namespace.get(target)["spec"]["template"]
    notes = namespace.helm("install", "tap", CHART, *example("patch-production-stack")).stdout
    patch, undo = (paragraph for paragraph in notes.split("\n\n") if "--patch-file" in paragraph)
    namespace.shell(patch)

    (pod,) = admitted_pods(namespace, 1)
    (sidecar,), (engine,) = pod["spec"]["initContainers"], pod["spec"]["containers"]
    assert sidecar["restartPolicy"] == "Always"
    assert "--port 8000 --port 8001" in " ".join(engine["command"] + engine["args"])
    assert engine["ports"][0]["containerPort"] == 8000  # what the owner's Service resolves its name to
    assert pod["metadata"]["labels"]["app.kubernetes.io/name"] == "llama3"
    assert "shm" in [volume["name"] for volume in pod["spec"]["volumes"]]

    patched = namespace.get(target)["spec"]["template"]
    namespace.apply(deployment)  # as an upgrade by the owner does
    assert namespace.get(target)["spec"]["template"] == patched

    namespace.shell(undo)
    undone = namespace.get(target)["spec"]["template"]
    assert undone["spec"]["containers"][0].pop("lifecycle") == {}
    original["spec"]["terminationGracePeriodSeconds"] = 370
    assert undone == original
