"""Ollama, vLLM, SGLang and Dynamo as real processes on loopback."""

import os
import subprocess
from contextlib import contextmanager

import httpx

from tests.support.processes import free_port, running, wait_for
from tests.support.servers import LLAMA_MODEL, llama_model
from tests.support.tools import TOOLS, missing, program

# The API server, scheduler, prefix cache, metrics and tracing are vLLM's own. Its kernels are stand-ins.
_VLLM_ON_A_CPU = {
    "VLLM_TARGET_DEVICE": "cpu",
    "VLLM_CPU_KVCACHE_SPACE": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_NO_USAGE_STATS": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "HF_HUB_OFFLINE": "1",
    "OMP_NUM_THREADS": "1",
    "TORCHDYNAMO_DISABLE": "1",
}
_SGLANG_ON_A_CPU = {
    "SGLANG_USE_CPU_ENGINE": "1",
    "SGLANG_HOST_IP": "127.0.0.1",
    "SGLANG_TRACE_LEVEL": "1",
    "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL": "http/protobuf",
    **{name: value for name, value in _VLLM_ON_A_CPU.items() if not name.startswith("VLLM_")},
}


def _python(engine):
    python = TOOLS / engine / "bin/python"
    return python if python.exists() else missing(engine, engine)


@contextmanager
def ollama_server(folder):
    """Yield the URL of a fresh Ollama that has LLAMA_MODEL and one slot."""
    ollama, address = program("ollama", "ollama"), f"127.0.0.1:{free_port()}"
    env = {"OLLAMA_HOST": address, "OLLAMA_NO_CLOUD": "1", "HOME": str(folder), "OLLAMA_NUM_PARALLEL": "1"}
    (folder / "Modelfile").write_text(f"FROM {llama_model()}\nPARAMETER num_thread 1\n")
    with running([ollama, "serve"], folder / "ollama.log", f"http://{address}/api/version", env) as server:
        create = [ollama, "create", LLAMA_MODEL, "-f", folder / "Modelfile"]
        subprocess.run(create, env=os.environ | env, check=True, capture_output=True)
        try:
            yield f"http://{address}"
        finally:
            server.terminate()  # Only so does it stop its model runner.
            server.wait(60)


@contextmanager
def vllm_server(folder, *flags, env=None):
    """Yield the URL of a fresh vLLM with two slots. It takes a minute or two to start."""
    port = free_port()
    command = [program("vllm", "vllm"), "serve", TOOLS / "vllm/model", "--served-model-name", LLAMA_MODEL]
    command += ["--host", "127.0.0.1", "--port", port, "--dtype", "float32", "--max-model-len", 2048]
    command += ["--max-num-seqs", 2, "--block-size", 32, "--enforce-eager", '-cc.custom_ops=["none"]']
    command += ["--worker-cls", "vllm_cpu_shim.Worker", *flags]
    url = f"http://127.0.0.1:{port}"
    with running(command, folder / "vllm.log", f"{url}/health", _VLLM_ON_A_CPU | (env or {}), timeout=900):
        yield url


@contextmanager
def sglang_server(folder, *flags):
    """Yield the URL of a fresh SGLang that runs the model on plain PyTorch operators."""
    port = free_port()
    command = [_python("sglang"), "-m", "sglang.launch_server", "--model-path", TOOLS / "sglang/model"]
    command += ["--served-model-name", LLAMA_MODEL, "--host", "127.0.0.1", "--port", port, "--device", "cpu"]
    command += ["--dtype", "float32", "--attention-backend", "torch_native", "--sampling-backend", "pytorch"]
    command += ["--max-total-tokens", 4096, "--context-length", 2048, "--grammar-backend", "none"]
    command += ["--disable-overlap-schedule", "--skip-server-warmup", *flags]
    url = f"http://127.0.0.1:{port}"
    with running(command, folder / "sglang.log", f"{url}/model_info", _SGLANG_ON_A_CPU, timeout=900):
        yield url


@contextmanager
def dynamo_server(folder, *frontend_flags):
    """Yield the URL of Dynamo's real frontend, with Dynamo's own mock worker behind it."""
    python = _python("dynamo")
    port, hosts = free_port(), ("EVENT_PLANE", "SYSTEM", "TCP_RESPONSE_STREAM", "TCP_RPC")
    env = {f"DYN_{name}_HOST": "127.0.0.1" for name in hosts}
    env |= {"DYN_FILE_KV": str(folder / "discovery"), "HF_HUB_OFFLINE": "1"}
    common = ["--discovery-backend", "file", "--request-plane", "tcp", "--event-plane", "zmq"]
    frontend = [python, "-m", "dynamo.frontend", *common, "--http-host", "127.0.0.1", "--http-port", port]
    worker = [python, "-m", "dynamo.mocker", *common, "--model-path", TOOLS / "dynamo/model"]
    worker += ["--model-name", LLAMA_MODEL, "--num-gpu-blocks-override", 1000, "--block-size", 16]
    url = f"http://127.0.0.1:{port}"
    with (
        running(worker, folder / "worker.log", env=env),
        running([*frontend, *frontend_flags], folder / "frontend.log", f"{url}/live", env),
    ):
        wait_for(lambda: httpx.get(f"{url}/v1/models").json()["data"], "Dynamo's worker")
        yield url
