"""What the scraper and the span receiver cost, idle and for each record.

./run.sh python -m tests.bench.engines
"""

import multiprocessing
import time

from prometheus_client import CollectorRegistry

from tests.support.engine_pages import otlp_export, page_server, recorded_pages, vllm_span
from tests.support.processes import answers, free_port, wait_for
from tests.support.records import START_S, make_record
from tracetap_capture.engines import decode_spans
from tracetap_capture.recorder.join import SpanJoin
from tracetap_capture.recorder.observer import EngineObserver
from tracetap_capture.settings import Settings

IDLE_S, RECORDS, BATCH = 30, 10_240, 512
DCGM_PAGE = "".join(f'DCGM_FI_DEV_GPU_UTIL{{gpu="{index}"}} 50\n' for index in range(8))


def serve(port):
    with page_server(recorded_pages("vllm", "models", "version", "metrics") | {"/dcgm": DCGM_PAGE}, port):
        time.sleep(3600)


def measure_observer(url):
    otlp = f"127.0.0.1:{free_port()}"
    registry = CollectorRegistry()
    observer = EngineObserver(
        Settings(upstream=url, otlp_listen=otlp, dcgm_url=f"{url}/dcgm", gpu_ids=[0]), registry
    )
    observer.start()
    wait_for(lambda: observer.has_tried_all)
    began = time.process_time()
    time.sleep(IDLE_S)
    share = (time.process_time() - began) / IDLE_S
    scrapes = registry.get_sample_value("tracetap_engine_scrapes_total", {"result": "ok"})
    print(f"idle: {share:.2%} of a core, with {scrapes:.0f} scrapes of vLLM's 63 KB page")

    records = [make_record(n, time.time() - START_S - 5, timing={"e2e_ms": 3000}) for n in range(RECORDS)]
    began, final = time.process_time(), []
    for record in records:
        observer.offer(record)
        final += observer.ready()
    assert final[-1]["server_metrics"]["running"] == 0
    print(f"load, window and GPU: {(time.process_time() - began) / RECORDS * 1e6:.0f} µs a record")
    observer.close()


def measure_join():
    join, ids = SpanJoin(CollectorRegistry()), [f"{number + 1:016x}" for number in range(RECORDS)]
    records = [make_record(trace_id="a" * 32, span_id=span_id) for span_id in ids]
    spans = [vllm_span("a" * 32, span_id, 1) for span_id in ids]
    exports = [otlp_export(*spans[start : start + BATCH]) for start in range(0, RECORDS, BATCH)]
    began = time.process_time()
    assert all(map(join.hold, records))
    for export in exports:
        join.add(decode_spans(export))
    assert len(join.released()) == RECORDS
    print(f"decoding and joining a span: {(time.process_time() - began) / RECORDS * 1e6:.0f} µs")


if __name__ == "__main__":
    port = free_port()
    multiprocessing.Process(target=serve, args=(port,), daemon=True).start()
    wait_for(lambda: answers(f"http://127.0.0.1:{port}/version"))
    measure_observer(f"http://127.0.0.1:{port}")
    measure_join()
