"""The sidecar, the simulated engine and llama.cpp, each as a real process on loopback."""

import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.processes import TRACETAP, free_port, running, wait_for
from tests.support.tools import TOOLS, missing, program
from tracetap_store.jsonl import read_records

LLAMA_MODEL = "smollm2-135m"


@dataclass
class Sidecar:
    url: str
    admin: str
    out: Path
    log: Path
    process: subprocess.Popen

    def records(self, at_least=0):
        """What is on disk, in order of arrival, once there are that many records."""
        found = []

        def enough():
            paths = [*self.out.rglob("*.jsonl.zst"), *self.out.rglob("*.open")]
            try:
                found[:] = [record for path in paths for record in read_records(path)]
            except FileNotFoundError:  # sealed meanwhile
                return False
            return len(found) >= at_least

        wait_for(enough, f"{at_least} records")
        return sorted(found, key=lambda record: (record["timestamp"], record["arrival_order"]))

    def metric(self, name, **labels):
        """The sum of a series' samples that have these labels."""
        families = text_string_to_metric_families(httpx.get(f"{self.admin}/metrics").text)
        samples = (sample for family in families for sample in family.samples)
        return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())

    def stop(self):
        """Send SIGTERM, expect a clean exit, and return the records."""
        self.process.terminate()
        assert self.process.wait(60) == 0, self.log.read_text()
        return self.records()


@contextmanager
def sidecar(folder, upstream, *flags, env=None):
    listen, admin = f"127.0.0.1:{free_port()}", f"127.0.0.1:{free_port()}"
    folder.mkdir(parents=True, exist_ok=True)
    out, log = folder / "captures", folder / "sidecar.log"
    command = [*TRACETAP, "run", "--upstream", upstream, "--listen", listen, "--admin", admin, "--out", out]
    with running([*command, *flags], log, f"http://{admin}/readyz", env) as process:
        yield Sidecar(f"http://{listen}", f"http://{admin}", out, log, process)


@contextmanager
def simulated_engine(folder, *flags, env=None):
    """Yield the URL of `tracetap engine`."""
    listen = f"127.0.0.1:{free_port()}"
    command = [*TRACETAP, "engine", "--listen", listen, *flags]
    with running(command, folder / "engine.log", f"http://{listen}/health", env):
        yield f"http://{listen}"


def llama_model():
    model = TOOLS / "smollm2-135m-instruct-q8_0.gguf"
    if model.with_suffix(".gguf.unavailable").exists():
        pytest.skip("SmolLM2-135M-Instruct could not be downloaded")
    return model if model.exists() else missing("SmolLM2-135M-Instruct", "llama")


def llama_tokenizer():
    """The model's name on Hugging Face. Installing the model has fetched its tokenizer too."""
    llama_model()
    return "HuggingFaceTB/SmolLM2-135M-Instruct"


@contextmanager
def llama_server(folder, *flags, slots=4):
    """Yield the URL of a fresh llama.cpp server. One thread keeps its speed on a busy machine."""
    port = free_port()
    command = [program("llama-server", "llama"), "-m", llama_model(), "--alias", LLAMA_MODEL, "--port", port]
    command += ["-np", slots, "-c", 2048 * slots, "-t", 1, "--host", "127.0.0.1"]
    command += ["--metrics", "--slots", "--jinja", "--no-webui", "--offline", *flags]
    with running(command, folder / "llama.log", f"http://127.0.0.1:{port}/health"):
        yield f"http://127.0.0.1:{port}"
