import json
import time

import pytest
from prometheus_client import CollectorRegistry

from tests.support.engine_pages import page_server, recorded_pages
from tests.support.processes import free_port, wait_for
from tests.support.records import make_record
from tracetap_capture.engines.table import adapter_for
from tracetap_capture.recorder.discovery import discover
from tracetap_capture.recorder.observer import EngineObserver
from tracetap_capture.settings import Settings

VLLM = recorded_pages("vllm", "models", "version", "metrics")
LLAMA = recorded_pages("llama.cpp", "models", "props", "metrics")
SGLANG = {
    "/v1/models": {"data": [{"id": "m", "owned_by": "sglang"}]},
    "/model_info": {"weight_version": "default", "disaggregation_mode": "decode"},
    "/server_info": {
        "version": "1.0.1",
        "revision": "0e9e39f",
        "schedule_policy": "lpm",
        "disable_radix_cache": False,
        "page_size": 1,
        "tp_size": 2,
        "max_total_num_tokens": 4096,
        "max_running_requests": None,
        "internal_states": [{"effective_max_running_requests_per_dp": 48}],
        "enable_cache_report": False,
        "chunked_prefill_size": -1,
        "launch_command": "sglang serve --api-key sesame",
    },
}
LOCKED = {"/v1/models": 401, "/props": 401, "/metrics": 401}


@pytest.fixture
def observe():
    observers = []

    def start(url, *, only_engine=False, **settings):
        observers.append(observer := EngineObserver(Settings(upstream=url, **settings), CollectorRegistry()))
        observer.start()
        if only_engine:
            observer.wait_for_engine(time.monotonic() + 60)
        else:
            wait_for(lambda: observer.has_tried_all)
        return observer

    yield start
    for observer in observers:
        observer.close()


def name(observer):
    return observer.engine and observer.engine.name


def asks_usage(engine):
    return adapter_for(engine).asks.usage


def signed(name, fingerprint):
    return make_record(engine={"name": name, "fingerprint": fingerprint})


def test_vllm_as_recorded():
    with page_server(VLLM) as url:
        engine = discover(f"{url}/v1/")
    assert (engine.name, engine.version, asks_usage(engine)) == ("vllm", "0.33.0", True)
    assert engine.settings == {"prefix_cache": True, "block_size": 32, "kv_tokens": 23296}
    assert engine.models == {"smollm2-135m": None}  # A folder's name is no snapshot.


def test_llama_cpp_as_recorded():
    with page_server(LLAMA) as url:
        engine = discover(url)
    assert (engine.name, engine.version, asks_usage(engine)) == ("llama.cpp", "b1-3c585b3", False)
    assert (engine.settings["slots"], engine.models) == (
        4,
        {"smollm2-135m": "smollm2-135m-instruct-q8_0.gguf"},
    )


def test_sglang_gives_only_the_listed_settings():
    with page_server(SGLANG) as url:
        engine = discover(url)
    assert (engine.name, engine.scheduler, engine.models) == ("sglang", "lpm", {"m": "0e9e39f"})
    assert (engine.role, engine.reports_cached) == ("decode", False)
    settings = {"prefix_cache": True, "block_size": 1, "tensor_parallel": 2, "slots": 48, "kv_tokens": 4096}
    assert engine.settings == settings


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
        assert not asks_usage(observer.engine)


def test_behind_a_key_vllm_is_known_by_its_metrics_before_any_reply(observe):
    with page_server(VLLM | {"/v1/models": 401}) as url:
        engine = observe(url, only_engine=True).engine
    assert (engine.name, asks_usage(engine)) == ("vllm", True)


def test_behind_a_gateway_an_engine_is_known_by_its_replies_unless_there_are_several(observe):
    with page_server(LOCKED) as url:
        observer = observe(url)
        assert observer.engine is None
        observer.offer(signed("vllm", "vllm-0.35.0-tp4-0badc0de"))
        engine = observer.engine
        assert (engine.version, engine.settings, asks_usage(engine)) == (
            "0.35.0",
            {"tensor_parallel": 4},
            True,
        )
        observer.offer(signed("llama.cpp", "b1-3c585b3"))
        assert observer.engine is None


def test_declarations_fill_what_is_not_discovered(observe):
    with page_server(LOCKED) as locked, page_server(VLLM) as vllm:
        assert asks_usage(observe(locked, engine="SGLang").engine)
        assert observe(locked, prefix_cache=False).engine.settings == {"prefix_cache": False}
        settings = observe(vllm, block_size=16, tensor_parallel=8).engine.settings
    assert (settings["block_size"], settings["tensor_parallel"]) == (32, 8)


def test_declared_replicas_are_never_scraped(observe):
    scrapes = []
    with page_server(VLLM | {"/metrics": scrapes.append}) as url:
        assert observe(url, scrape=False).engine.settings == {}
    assert scrapes == []


def models(owner):
    return {"/v1/models": {"data": [{"id": "m", "owned_by": owner}]}, "/version": {"version": "1.3.0"}}


ROUTER_PAGE = 'vllm:num_requests_running{server="a"} 3\nvllm:healthy_pods_total{server="a"} 1\n'
ITERATION_STATS = '[{"iter": 7}]'
TENSORRT_PAGE = "".join(
    f'trtllm_{name}{{model_name="m",engine_type="pytorch"}} {value}\n'
    for name, value in {
        "num_requests_running": 3,
        "kv_cache_max_blocks": 100,
        "kv_cache_tokens_per_block": 32,
    }.items()
)


@pytest.mark.parametrize(
    ("pages", "page", "settings", "engine", "reads"),
    [
        (models("tensorrt_llm"), ITERATION_STATS, {}, "tensorrt-llm", 0),
        ({"/cluster_info": {}, "/version": {"version": "1.3.0"}}, ITERATION_STATS, {}, "tensorrt-llm", 0),
        (models("vllm") | {"/engines": '[{"engine_id": "a"}]'}, ROUTER_PAGE, {}, "vllm-router", 0),
        (models("someone"), ITERATION_STATS, {}, None, 0),
        ({"/v1/models": 503}, ITERATION_STATS, {}, None, 0),
        ({"/v1/models": 401}, ITERATION_STATS, {}, None, 1),
        ({"/v1/models": 401}, ROUTER_PAGE, {}, None, 1),
        (models("nvidia"), "other_requests_total 1", {}, None, 1),
        (models("vllm"), ROUTER_PAGE, {"engine": "vllm"}, "vllm", 1),
    ],
    ids=[
        *("TensorRT-LLM", "its front server", "router", "unknown", "loading"),
        *("TensorRT-LLM behind a key", "router behind a key", "not Dynamo", "router declared as vLLM"),
    ],
)
def test_a_page_that_is_not_known_to_be_safe_is_never_polled(observe, pages, page, settings, engine, reads):
    seen = []
    with page_server(pages | {"/metrics": lambda _: seen.append(1) or page}) as url:
        observer = observe(url, **settings)
        for _ in range(3):
            observer._scraper.step()
        assert (name(observer), len(seen)) == (engine, reads)


def test_an_engine_that_replaces_vllm_has_its_harmful_page_read_once(observe):
    pages, seen = dict(VLLM), []
    with page_server(pages) as url:
        observer = observe(url)
        pages["/metrics"] = lambda _: seen.append(1) or ITERATION_STATS
        wait_for(lambda: observer._scraper.result == "unsafe")
        observer._scraper.step()
    assert len(seen) == 1


def test_tensorrt_llm_is_scraped_at_its_prometheus_page(observe):
    with page_server(models("tensorrt_llm") | {"/prometheus/metrics": TENSORRT_PAGE}) as url:
        engines = discover(url), observe(url, engine="trtllm").engine
    for engine in engines:
        assert (engine.version, engine.settings) == ("1.3.0", {"block_size": 32, "kv_tokens": 3200})


def test_dynamo_is_told_from_other_nvidia_servers_by_its_health_page_or_its_metrics(observe):
    page = {"/metrics": 'dynamo_frontend_inflight_requests{model="m"} 2'}
    with page_server(models("nvidia") | page) as url:
        assert discover(url).name == name(observe(url)) == "dynamo"
    with page_server(models("nvidia") | {"/health": {"instances": []}}) as url:
        assert discover(url).name == "dynamo"


@pytest.mark.parametrize(("slots", "kv_tokens"), [(1, 2048), (4, None)])
def test_llama_cpps_kv_capacity_is_known_only_with_one_slot(slots, kv_tokens):
    props = json.loads(LLAMA["/props"]) | {"total_slots": slots}
    with page_server(LLAMA | {"/props": props}) as url:
        assert discover(url).settings.get("kv_tokens") == kv_tokens
