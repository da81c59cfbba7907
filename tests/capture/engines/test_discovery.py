import pytest
from prometheus_client import CollectorRegistry

from tests.support.engine_pages import page_server, recorded_pages
from tests.support.processes import free_port, wait_for
from tests.support.records import make_record
from tracetap_capture.recorder.discovery import discover
from tracetap_capture.recorder.observer import EngineObserver
from tracetap_capture.settings import Settings

VLLM = recorded_pages("vllm", "models", "version", "metrics")
LLAMA = recorded_pages("llama.cpp", "models", "props", "metrics")
SGLANG = {
    "/v1/models": {"data": [{"id": "m", "owned_by": "sglang"}]},
    "/model_info": {"weight_version": "default"},
    "/server_info": {
        "version": "1.0.1",
        "revision": "0e9e39f",
        "schedule_policy": "lpm",
        "disable_radix_cache": False,
        "page_size": 1,
        "tp_size": 2,
        "chunked_prefill_size": -1,
        "launch_command": "sglang serve --api-key sesame",
    },
}
LOCKED = {"/v1/models": 401, "/props": 401, "/metrics": 401}


@pytest.fixture
def observe():
    observers = []

    def start(url, **settings):
        observers.append(observer := EngineObserver(Settings(upstream=url, **settings), CollectorRegistry()))
        observer.start()
        wait_for(lambda: observer.has_tried_all)
        return observer

    yield start
    for observer in observers:
        observer.close()


def name(observer):
    return observer.engine and observer.engine.name


def signed(name, fingerprint):
    return make_record(engine={"name": name, "fingerprint": fingerprint})


def test_vllm_as_recorded():
    with page_server(VLLM) as url:
        engine = discover(f"{url}/v1/")
    assert (engine.name, engine.version, engine.ask_usage) == ("vllm", "0.33.0", True)
    assert engine.settings == {"prefix_cache": True, "block_size": 32, "kv_tokens": 23296}
    assert engine.models == {"smollm2-135m": None}  # A folder's name is no snapshot.


def test_llama_cpp_as_recorded():
    with page_server(LLAMA) as url:
        engine = discover(url)
    assert (engine.name, engine.version, engine.ask_usage) == ("llama.cpp", "b1-3c585b3", False)
    assert (engine.settings["slots"], engine.models) == (
        4,
        {"smollm2-135m": "smollm2-135m-instruct-q8_0.gguf"},
    )


def test_sglang_gives_only_the_listed_settings():
    with page_server(SGLANG) as url:
        engine = discover(url)
    assert (engine.name, engine.scheduler, engine.models) == ("sglang", "lpm", {"m": "0e9e39f"})
    assert engine.settings == {"prefix_cache": True, "block_size": 1, "tensor_parallel": 2}


@pytest.mark.parametrize("answer", [404, "<html>", "[1]", {"data": [7, {"id": [], "owned_by": "vllm"}]}])
def test_other_servers_are_not_taken_for_an_engine(answer):
    with page_server(dict.fromkeys(["/v1/models", "/api/version", "/api/tags"], answer)) as url:
        assert discover(url) is None


def test_an_engine_that_starts_late_is_found_and_so_is_its_successor(observe):
    port = free_port()
    observer = observe(f"http://127.0.0.1:{port}")
    assert observer.engine is None
    pages = dict(VLLM)
    with page_server(pages, port):
        wait_for(lambda: name(observer) == "vllm" and observer.engine.version and observer.engine.settings)
        pages |= LLAMA
        wait_for(lambda: name(observer) == "llama.cpp" and "block_size" not in observer.engine.settings)
        assert not observer.engine.ask_usage


def test_behind_a_key_vllm_is_known_by_its_metrics_before_any_reply(observe):
    with page_server(VLLM | {"/v1/models": 401}) as url:
        engine = observe(url).engine
    assert (engine.name, engine.ask_usage) == ("vllm", True)


def test_behind_a_gateway_an_engine_is_known_by_its_replies_unless_there_are_several(observe):
    with page_server(LOCKED) as url:
        observer = observe(url)
        assert observer.engine is None
        observer.offer(signed("vllm", "vllm-0.35.0-tp4-0badc0de"))
        engine = observer.engine
        assert (engine.version, engine.settings, engine.ask_usage) == ("0.35.0", {"tensor_parallel": 4}, True)
        observer.offer(signed("llama.cpp", "b1-3c585b3"))
        assert observer.engine is None


def test_declarations_fill_what_is_not_discovered(observe):
    with page_server(LOCKED) as locked, page_server(VLLM) as vllm:
        assert observe(locked, engine="SGLang").engine.ask_usage
        assert observe(locked, prefix_cache=False).engine.settings == {"prefix_cache": False}
        settings = observe(vllm, block_size=16, tensor_parallel=8).engine.settings
    assert (settings["block_size"], settings["tensor_parallel"]) == (32, 8)


def test_declared_replicas_are_never_scraped(observe):
    scrapes = []
    with page_server(VLLM | {"/metrics": scrapes.append}) as url:
        assert observe(url, scrape=False).engine.settings == {}
    assert scrapes == []
