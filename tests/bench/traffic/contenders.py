"""The proxies under test, each started as its users would."""

import json
import os
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil

from tests.bench.traffic import load
from tests.support.processes import free_port, running, wait_for
from tests.support.proxies import mitmdump_command
from tests.support.servers import Sidecar, sidecar
from tests.support.tools import program

MB = 2**20
LITELLM_DOWNLOADS = [
    "MODEL_COST_MAP",
    "ANTHROPIC_BETA_HEADERS",
    "AUTOROUTER_PRESETS",
    "BLOG_POSTS",
    "POLICY_TEMPLATES",
]
NGINX_CONFIG = """
daemon off; worker_processes 1; pid {folder}/nginx.pid; error_log stderr;
events {{ worker_connections 8192; }}
http {{
    access_log off; client_max_body_size 64m; client_body_buffer_size 2m; keepalive_requests 1000000;
    client_body_temp_path {folder}; proxy_temp_path {folder}; fastcgi_temp_path {folder};
    uwsgi_temp_path {folder}; scgi_temp_path {folder};
    upstream engine {{ server 127.0.0.1:{engine}; keepalive 512; }}
    server {{
        listen 127.0.0.1:{port} backlog=4096;
        location / {{
            proxy_pass http://engine; proxy_http_version 1.1; proxy_set_header Connection "";
            proxy_buffering off;
        }}
    }}
}}
"""


@dataclass
class Contender:
    port: int
    pid: int | None = None
    sidecar: Sidecar | None = None
    ready_s: float | None = None

    def processes(self):
        return [first := psutil.Process(self.pid), *first.children(recursive=True)] if self.pid else []

    def cpu_s(self):
        """Of all its processes, once tracetap has dealt with every capture."""
        self.settle()
        # cpu_times() counts in steps of 10 ms, which is too coarse for nginx.
        threads = (thread for each in self.processes() for thread in Path(f"/proc/{each.pid}/task").iterdir())
        return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e9

    def memory_mb(self):
        return sum(process.memory_info().rss for process in self.processes()) / MB

    def peak_mb(self):
        """The sum of each process's own peak, so an upper bound."""
        self.settle()
        statuses = (Path(f"/proc/{process.pid}/status").read_text() for process in self.processes())
        return sum(int(status.partition("VmHWM:")[2].split()[0]) for status in statuses) / 1024

    def settle(self):
        def settled():
            return not self.sidecar.metric("tracetap_requests_pending") or time.sleep(0.2)

        if self.sidecar:
            wait_for(settled, "the recorder", 600)

    def unrecorded(self):
        self.settle()
        metric = self.sidecar.metric
        return int(metric("tracetap_requests_seen_total") - metric("tracetap_records_written_total"))


@contextmanager
def _serving(command, folder, port, ready_path="/version", env=None):
    url = f"http://127.0.0.1:{port}{ready_path}"
    with running(command, folder / "output.log", url, env) as process:
        yield Contender(port, process.pid)


@contextmanager
def direct(folder, engine):
    yield Contender(engine)


def nginx(folder, engine):
    port, config = free_port(), folder / "nginx.conf"
    config.write_text(NGINX_CONFIG.format(folder=folder, port=port, engine=engine))
    return _serving([program("nginx", "nginx"), "-e", "stderr", "-c", config], folder, port)


def mitmdump(folder, engine, *flags):
    port = free_port()
    return _serving(mitmdump_command(folder, f"http://127.0.0.1:{engine}", port, *flags), folder, port)


def streaming_mitmdump(folder, engine):
    """Without this option it would hold each stream back until its end."""
    return mitmdump(folder, engine, "--set", "stream_large_bodies=1")


def litellm(folder, engine):
    port, config = free_port(), folder / "litellm.yaml"
    route = {"model": "hosted_vllm/bench", "api_base": f"http://127.0.0.1:{engine}/v1", "api_key": "none"}
    config.write_text(json.dumps({"model_list": [{"model_name": "bench", "litellm_params": route}]}))
    command = [program("litellm", "litellm"), "--config", config, "--host", "127.0.0.1", "--port", port]
    env = {"LITELLM_MASTER_KEY": load.API_KEY, "LITELLM_LOG": "ERROR", "LITELLM_TELEMETRY_DISABLED": "true"}
    env |= {f"LITELLM_LOCAL_{download}": "True" for download in LITELLM_DOWNLOADS}
    return _serving(command, folder, port, "/health/liveliness", env)


@contextmanager
def tracetap(folder, engine, *flags):
    started_s = time.monotonic()
    env = {"TRACETAP_SECRET": os.urandom(16).hex()}
    with sidecar(folder, f"http://127.0.0.1:{engine}", *flags, env=env) as proxy:
        port = int(proxy.url.rpartition(":")[2])
        yield Contender(port, proxy.process.pid, proxy, time.monotonic() - started_s)
