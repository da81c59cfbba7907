"""The other two ways to run the proxy: over TLS, and inside a user's mitmdump."""

import ssl
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import trustme

from tests.support.processes import free_port, running
from tests.support.servers import Sidecar, sidecar
from tests.support.wire_engine import wire_engine

MITMDUMP = Path(sys.executable).with_name("mitmdump")


def serving_as(authority, name):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(name).configure_cert(context)
    return context


@contextmanager
def tls_sidecar(folder, engine_name="localhost"):
    """TLS on both sides. Yields the engine, the sidecar, and a client's context that trusts it."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    ours = authority.issue_cert("localhost")
    ours.cert_chain_pems[0].write_to_path(folder / "cert.pem")
    ours.private_key_pem.write_to_path(folder / "key.pem")
    flags = [
        "--tls-cert",
        folder / "cert.pem",
        "--tls-key",
        folder / "key.pem",
        "--upstream-ca",
        folder / "ca.pem",
    ]
    with (
        wire_engine(tls=serving_as(authority, engine_name)) as engine,
        sidecar(folder, engine.url, "--engine", "vllm", *flags) as proxy,
    ):
        yield engine, proxy, ssl.create_default_context(cafile=folder / "ca.pem")


def mitmdump_command(folder, upstream, port, *flags):
    mode = f"reverse:{upstream}@127.0.0.1:{port}"
    return [MITMDUMP, "-q", "--mode", mode, "--set", f"confdir={folder / 'mitmproxy'}", *flags]


def tap_script():
    """Found the way that the docs tell a user to."""
    return subprocess.check_output([sys.executable, "-m", "tracetap_addons.script"], text=True).strip()


@contextmanager
def mitmdump_with_tap(folder, upstream):
    port, admin, out, log = (
        free_port(),
        f"127.0.0.1:{free_port()}",
        folder / "captures",
        folder / "mitmdump.log",
    )
    command = mitmdump_command(folder, upstream, port, "-s", tap_script())
    env = {"TRACETAP_ADMIN": admin, "TRACETAP_OUT": str(out), "TRACETAP_ENGINE": "vllm"}
    with running(command, log, f"http://{admin}/readyz", env) as process:
        yield Sidecar(f"http://127.0.0.1:{port}", f"http://{admin}", out, log, process)
