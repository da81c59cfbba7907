"""A real Kubernetes node under QEMU: kubelet, containerd and kube-proxy, with the project's image on it.

A kubelet changes kernel-wide settings, so it runs only inside the emulator.
"""

import os
import shutil
import socket
import socketserver
import struct
import subprocess
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import yaml

from tests.support.kubernetes import CONTROLLERS, Cluster, Namespace, control_plane
from tests.support.processes import free_port, running, wait_for
from tests.support.tools import ROOT, TOOLS, missing, program

NODE = TOOLS / "node"
SCRIPTS = ROOT / "tests/support/node_scripts"
IMAGE = ["--set", "image.repository=localhost/tracetap,image.tag=test,image.pullPolicy=Never"]
OUR_LOOPBACK = "10.0.2.2"  # as QEMU shows it to the node
DNS_ADDRESS = "10.96.0.10"
NODE_PORT = 30080
VOLUMES = 6


@dataclass
class Node:
    cluster: Cluster
    url: str  # reaches NODE_PORT


def expose(namespace, name, port, our_port, protocol="TCP", **spec):
    """Make a Service of a server on our loopback."""
    service = {"ports": [{"port": port, "protocol": protocol}], **spec}
    endpoints = {
        "metadata": {"name": name, "labels": {"kubernetes.io/service-name": name}},
        "addressType": "IPv4",
        "ports": [{"name": "", "port": our_port, "protocol": protocol}],
        "endpoints": [{"addresses": [OUR_LOOPBACK]}],
    }
    namespace.apply(
        {"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": service},
        {"apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", **endpoints},
    )


@cache
def _cluster_ip(kubeconfig, namespace, name):
    return Namespace(kubeconfig, namespace).get("service", name)["spec"]["clusterIP"]


def _addresses(kubeconfig, labels):
    """What cluster DNS answers for SERVICE.NAMESPACE.svc.cluster.local."""
    if labels[2:] != ["svc", "cluster", "local"]:
        return []
    name, namespace = labels[0], Namespace(kubeconfig, labels[1])
    if (address := _cluster_ip(kubeconfig, namespace.name, name)) != "None":
        return [address]
    slices = namespace.get("endpointslices", "--selector", f"kubernetes.io/service-name={name}")
    return [endpoint["addresses"][0] for part in slices for endpoint in part["endpoints"] or []]


@contextmanager
def _cluster_dns(kubeconfig):
    """Stands in for CoreDNS, whose image cannot be pulled."""

    def answer(request, client, _server):
        query, connection = request
        labels, end = [], 12
        while length := query[end]:
            labels.append(query[end + 1 : end + 1 + length].decode())
            end += 1 + length
        wants_ipv4 = query[end + 1 : end + 3] == b"\0\1"
        found = _addresses(kubeconfig, labels) if wants_ipv4 else []
        head = query[:2] + struct.pack("!5H", 0x8580, 1, len(found), 0, 0)
        records = (struct.pack("!3HIH", 0xC00C, 1, 1, 0, 4) + socket.inet_aton(ip) for ip in found)
        connection.sendto(head + query[12 : end + 5] + b"".join(records), client)

    with socketserver.ThreadingUDPServer(("127.0.0.1", 0), answer) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            port = server.server_address[1]
            expose(Namespace(kubeconfig, "kube-system"), "dns", 53, port, "UDP", clusterIP=DNS_ADDRESS)
            yield
        finally:
            server.shutdown()


def _build_image(disk):
    if not (NODE / ".installed").exists():
        missing("The emulated node", "node")
    command = [SCRIPTS / "isolated.sh", SCRIPTS / "build.sh", NODE, ROOT, disk]
    build = subprocess.run(command, capture_output=True, text=True)
    assert build.returncode == 0, build.stdout + build.stderr


def _write_disk(disk, admin, kubelet_port):
    kubeconfig = yaml.safe_load(admin.kubectl("config", "view", "--flatten", "--raw").stdout)
    server = kubeconfig["clusters"][0]["cluster"]
    server["server"] = server["server"].replace("127.0.0.1", OUR_LOOPBACK)
    server["tls-server-name"] = "kubernetes.default.svc"
    kubelet = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "port": kubelet_port,
        "clusterDNS": [DNS_ADDRESS],
        "clusterDomain": "cluster.local",
        "makeIPTablesUtilChains": False,
        "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
        "localStorageCapacityIsolation": False,  # Measuring disks would take much of the emulated CPU.
        "evictionHard": {"memory.available": "50Mi"},
    }
    (disk / "kubeconfig").write_text(yaml.safe_dump(kubeconfig))
    (disk / "kubelet.yaml").write_text(yaml.safe_dump(kubelet))
    shutil.copy(SCRIPTS / "init.sh", disk)
    for number in range(VOLUMES):
        (disk / f"volume-{number}").mkdir()
    image = disk.with_suffix(".img")
    subprocess.run([program("mke2fs", "node"), "-q", "-t", "ext4", "-d", disk, image, "8G"], check=True)
    shutil.rmtree(disk)
    return image


def _volume(number):
    anywhere = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]}
    spec = {
        "capacity": {"storage": "100Gi"},
        "accessModes": ["ReadWriteOnce"],
        "local": {"path": f"/mnt/volume-{number}"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [anywhere]}},
    }
    return {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": f"v{number}"}, "spec": spec}


def _qemu(disk, forwards):
    init = 'init=/bin/bash -- -c "mount -t devtmpfs dev /dev; mount /dev/nvme0n2 /mnt; exec /mnt/init.sh"'
    kernel_flags = f"root=/dev/nvme0n1 rw rootwait console=ttyS0 mitigations=off quiet panic=-1 {init}"
    ports = "".join(f",hostfwd=tcp:127.0.0.1:{ours}-:{theirs}" for ours, theirs in forwards.items())
    return [  # Haswell is the oldest processor that DuckDB's wheel runs on.
        *(program("qemu-system-x86_64", "node"), "-accel", "tcg", "-cpu", "Haswell", "-m", 4096),
        *("-smp", min(2, os.cpu_count()), "-nodefaults", "-display", "none", "-serial", "stdio"),
        *("-no-reboot", "-kernel", NODE / "vmlinuz", "-append", kernel_flags, "-device", "nvme,serial=1"),
        *("-drive", f"file={NODE / 'root.img'},format=raw,if=none,id=root,snapshot=on"),
        *("-drive", f"file={disk},format=raw,if=none,id=data,cache=unsafe"),
        *("-device", "nvme-ns,drive=root,nsid=1", "-device", "nvme-ns,drive=data,nsid=2"),
        *("-netdev", f"user,id=net{ports}", "-device", "virtio-net-pci,netdev=net,romfile="),
    ]


@contextmanager
def emulated_node(folder):
    """Build the image from the checkout, and join a node that holds it to a new control plane."""
    (disk := folder / "disk").mkdir()
    _build_image(disk)
    kubelet_port, port = free_port(), free_port()
    with control_plane(folder, f"{CONTROLLERS},persistentvolume-binder,nodelifecycle") as cluster:
        admin = Namespace(cluster.kubeconfig, "default")
        admin.apply(*map(_volume, range(VOLUMES)))
        image = _write_disk(disk, admin, kubelet_port)
        scheduler = [program("kube-scheduler", "k8s"), "--kubeconfig", cluster.kubeconfig]
        log = folder / "node.log"
        with (
            _cluster_dns(cluster.kubeconfig),
            running([*scheduler, "--secure-port=0", "--leader-elect=false"], folder / "scheduler.log"),
            running(_qemu(image, {kubelet_port: kubelet_port, port: NODE_PORT}), log) as qemu,
        ):

            def joined():
                assert qemu.poll() is None, log.read_text()[-4000:]
                return b"Successfully registered node" in log.read_bytes()

            wait_for(joined, "the node", timeout=600)
            admin.kubectl("wait", "--for=condition=Ready", "node/localhost", "--timeout=5m")
            yield Node(cluster, f"http://127.0.0.1:{port}")
        image.unlink()
