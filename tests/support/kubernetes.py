"""Helm, and a real Kubernetes control plane on loopback."""

import json
import os
import re
import secrets
import shutil
import subprocess
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import yaml

from tests.support.processes import free_port, running, wait_for
from tests.support.tools import ROOT, program

CHART = ROOT / "helm/tracetap"
CONTROLLERS = (
    "deployment,replicaset,statefulset,serviceaccount,garbagecollector,endpointslice,root-ca-cert-publisher"
)


def example(name):
    """The flags for one of the chart's example values."""
    return ["--values", CHART / f"ci/{name}-values.yaml"]


def documented(page, words):
    """The one block of commands on a page of the docs that holds these words."""
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / f"docs/{page}.md").read_text(), re.DOTALL)
    (block,) = (block for block in blocks if words in block)
    return block


def _variables(kubeconfig):
    path = f"{Path(program('kubectl', 'k8s')).parent}:{os.environ['PATH']}"
    return {"KUBECONFIG": str(kubeconfig), "KUBECACHEDIR": f"{kubeconfig}.cache", "PATH": path}


def _run(name, args, kubeconfig, input=None, check=True):
    command, env = [program(name, "k8s"), *map(str, args)], os.environ | _variables(kubeconfig)
    result = subprocess.run(command, input=input, env=env, capture_output=True, text=True)
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result


def helm_template(*flags, release="tap", check=True):
    return _run("helm", ["template", release, CHART, *flags], os.devnull, check=check)


def render(*flags, release="tap"):
    """The chart's objects, by `Kind/name`."""
    objects = filter(None, yaml.safe_load_all(helm_template(*flags, release=release).stdout))
    return {f"{item['kind']}/{item['metadata']['name']}": item for item in objects}


@dataclass
class Namespace:
    kubeconfig: Path
    name: str

    def kubectl(self, *args, **options):
        return _run("kubectl", ["--namespace", self.name, *args], self.kubeconfig, **options)

    def helm(self, *args, **options):
        return _run("helm", ["--namespace", self.name, *args], self.kubeconfig, **options)

    def shell(self, script):
        """Run commands as the notes or the docs give them, with this as the current namespace."""
        folder = self.kubeconfig.with_name(self.name)
        if not folder.exists():
            folder.mkdir()
            (folder / "helm").symlink_to(CHART.parent)
            shutil.copy(self.kubeconfig, folder)
            _run(
                "kubectl",
                ["config", "set-context", "--current", f"--namespace={self.name}"],
                folder / "kubeconfig",
            )
        return _run("bash", ["-euo", "pipefail", "-c", f"cd '{folder}'\n{script}"], folder / "kubeconfig")

    def get(self, *what):
        """One object, or a list of them."""
        found = json.loads(self.kubectl("get", *what, "--output", "json").stdout)
        return found.get("items", found)

    def apply(self, *objects):
        self.kubectl("apply", "--server-side", "--filename", "-", input=yaml.safe_dump_all(objects))


@dataclass
class Cluster:
    kubeconfig: Path

    def restricted_namespace(self):
        """A new namespace that enforces the restricted Pod Security level."""
        namespace = Namespace(self.kubeconfig, f"test-{secrets.token_hex(4)}")
        labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
        metadata = {"name": namespace.name, "labels": labels}
        namespace.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
        wait_for(lambda: namespace.get("serviceaccounts"), "the default service account")
        return namespace


def _write_kubeconfig(folder, port, token):
    server = {"server": f"https://127.0.0.1:{port}", "certificate-authority": str(folder / "apiserver.crt")}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "test", "cluster": server}],
        "users": [{"name": "admin", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
        "current-context": "test",
    }
    (folder / "kubeconfig").write_text(yaml.safe_dump(config))
    return folder / "kubeconfig"


@contextmanager
def control_plane(folder, controllers=CONTROLLERS):
    """etcd, the API server and the controllers. Pods are admitted and stay pending, as there is no node."""
    etcd, port, token = f"http://127.0.0.1:{free_port()}", free_port(), secrets.token_hex(16)
    kubeconfig, key = _write_kubeconfig(folder, port, token), folder / "accounts.key"
    (folder / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
    subprocess.run(["openssl", "genrsa", "-out", key, "2048"], check=True, capture_output=True)

    with ExitStack() as stack:

        def start(name, ready_url=None, **flags):
            command = [program(name, "k8s"), *(f"--{k.replace('_', '-')}={v}" for k, v in flags.items())]
            return stack.enter_context(running(command, folder / f"{name}.log", ready_url))

        start(
            "etcd",
            f"{etcd}/health",
            data_dir=folder / "etcd",
            listen_peer_urls=f"http://127.0.0.1:{free_port()}",
            listen_client_urls=etcd,
            advertise_client_urls=etcd,
        )
        server = start(
            "kube-apiserver",
            etcd_servers=etcd,
            cert_dir=folder,
            bind_address="127.0.0.1",
            secure_port=port,
            advertise_address="127.0.0.1",
            endpoint_reconciler_type="none",
            service_cluster_ip_range="10.96.0.0/24",
            token_auth_file=folder / "tokens.csv",
            authorization_mode="RBAC",
            service_account_issuer="https://127.0.0.1",
            service_account_key_file=key,
            service_account_signing_key_file=key,
        )

        def ready():
            assert server.poll() is None, (folder / "kube-apiserver.log").read_text()[-4000:]
            if not (folder / "apiserver.crt").exists():
                return False
            return _run("kubectl", ["get", "--raw", "/readyz"], kubeconfig, check=False).returncode == 0

        wait_for(ready, "the API server", timeout=240)
        start(
            "kube-controller-manager",
            kubeconfig=kubeconfig,
            controllers=controllers,
            secure_port=0,
            leader_elect="false",
            flex_volume_plugin_dir=folder / "flex",
        )
        yield Cluster(kubeconfig)
