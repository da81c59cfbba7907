"""No GPU takes part. NVML is faked at its C boundary, so the installed pynvml runs as it is."""

import pynvml
import pytest
from prometheus_client import CollectorRegistry

from tests.support.engine_pages import page_server
from tests.support.records import START_S, check_record, make_record
from tracetap_capture.recorder import gpu
from tracetap_capture.settings import Settings


class FakeLibrary:
    """libnvidia-ml: each function fills its last argument and returns a status."""

    def __init__(self, *percents):
        self.percents, self.handles = list(percents), {}

    def nvmlInitWithFlags(self, _):
        return pynvml.NVML_SUCCESS

    def nvmlDeviceGetCount_v2(self, count):
        count._obj.value = len(self.percents)
        return pynvml.NVML_SUCCESS

    def nvmlDeviceGetHandleByIndex_v2(self, index, handle):
        self.handles[id(handle._obj)] = index.value
        return pynvml.NVML_SUCCESS if index.value < len(self.percents) else pynvml.NVML_ERROR_INVALID_ARGUMENT

    def nvmlDeviceGetHandleByUUID(self, uuid, handle):
        self.handles[id(handle._obj)] = int(uuid.value.removeprefix(b"GPU-"))
        return pynvml.NVML_SUCCESS

    def nvmlDeviceGetUtilizationRates(self, handle, rates):
        percent = self.percents[self.handles[id(handle)]]
        rates._obj.gpu = percent or 0
        return pynvml.NVML_ERROR_NOT_SUPPORTED if percent is None else pynvml.NVML_SUCCESS


@pytest.fixture
def nvml(monkeypatch):
    def install(*percents):
        monkeypatch.setattr(pynvml, "nvmlLib", library := FakeLibrary(*percents))
        monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})
        return library

    return install


class Rig:
    def __init__(self, monkeypatch, **settings):
        self.monkeypatch = monkeypatch
        self.sampler = gpu.GpuSampler(
            Settings(**{"upstream": "http://localhost:1"} | settings), CollectorRegistry()
        )

    def read_at(self, second):
        with self.monkeypatch.context() as patch:
            patch.setattr(gpu, "time", type("Clock", (), {"time": staticmethod(lambda: START_S + second)}))
            self.sampler.step()
        return self

    def request(self, at_s=0, e2e_ms=1000):
        record = make_record(at_s=at_s, timing={"e2e_ms": e2e_ms})
        self.sampler.annotate(record)
        metrics = check_record(record).get("server_metrics")
        return metrics and (
            metrics["gpu_util"],
            metrics["gpu_samples"],
            metrics["gpu_age_ms"],
            metrics["source"]["gpu_util"],
        )


def test_the_mean_over_the_requests_lifetime_with_the_number_and_age_of_samples(nvml, monkeypatch):
    library, rig = nvml(0), Rig(monkeypatch)
    for second, percent in enumerate([0, 40, 60, 80, 100]):
        library.percents[0] = percent
        rig.read_at(second)
    assert rig.request(at_s=0.5, e2e_ms=2750) == (0.6, 3, 250, "nvml")
    assert rig.request(at_s=1.25, e2e_ms=250) == (0.4, 1, 500, "nvml")
    assert rig.request(at_s=-3) is rig.request(at_s=7) is None


@pytest.mark.parametrize("gpus", ["1,2", ["GPU-1", 2]])
def test_only_the_engines_gpus_count(nvml, monkeypatch, gpus):
    nvml(0, 50, 100, 0)
    assert Rig(monkeypatch, gpu_ids=gpus).read_at(1).request()[0] == 0.75


@pytest.mark.parametrize(
    ("percents", "settings", "cure"),
    [
        ((10, 90), {}, "2 GPUs: name the engine's with --gpu-ids"),
        ((10,), {"upstream": "http://engine.invalid"}, "another host"),
        ((10,), {"gpu_ids": 3}, "Invalid Argument"),
        ((None,), {}, "Not Supported"),  # as under MIG
    ],
)
def test_no_reading_where_the_gpu_is_not_known_to_be_the_engines(nvml, monkeypatch, percents, settings, cure):
    nvml(*percents)
    rig = Rig(monkeypatch, **settings).read_at(1)
    assert rig.request() is None
    assert cure in rig.sampler.problem


def dcgm_page(energy=1):
    rows = [
        (0, "llm-0", "prod", 70),
        (1, "llm-0", "prod", 90),
        (2, "llm-0", "test", 5),
        (3, "other", "prod", 0),
    ]
    return "".join(
        f'{name}{{gpu="{index}",UUID="GPU-{index}",pod="{pod}",namespace="{namespace}"}} {value}\n'
        for index, pod, namespace, percent in rows
        for name, value in (
            ("DCGM_FI_DEV_GPU_UTIL", percent),
            ("DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION", energy),
        )
    )


MIG = 'DCGM_FI_PROF_GR_ENGINE_ACTIVE{gpu="0",GPU_I_ID="%d",pod_name="%s"} %s\n'
TENANTS = MIG % (1, "llm-0", 0.9) + MIG % (2, "other", 0) + MIG % (3, "other", 0)
WHOLE_GPU = 'DCGM_FI_DEV_GPU_UTIL{gpu="0",GPU_I_ID="1"} 100\nDCGM_FI_DEV_GPU_UTIL{gpu="0"} 100\n'
RENAMED_TENANTS = TENANTS.replace("ENGINE_ACTIVE", "ENGINE_UTIL_RATIO")


@pytest.mark.parametrize(
    ("page", "settings", "expected"),
    [
        (dcgm_page(), {"gpu_pod": "llm-0", "gpu_namespace": "prod"}, 0.8),
        (dcgm_page(), {"gpu_ids": "GPU-2"}, 0.05),
        (dcgm_page(), {}, None),
        (dcgm_page(), {"gpu_pod": "gone"}, None),
        (MIG % (1, "llm-0", 0.4) + MIG % (2, "other", 0.9), {"gpu_pod": "llm-0"}, 0.4),
        ('DCGM_FI_DEV_GPU_UTIL{gpu="0"} 33', {}, 0.33),
        ('DCGM_FI_DEV_GPU_UTIL{gpu="0"} 2147483632', {}, None),
        ('DCGM_FI_DEV_GPU_UTIL{gpu="0} 33', {}, None),
        ('DCGM_FI_DEV_GPU_UTIL_RATIO{gpu="0"} 0.97', {}, 0.97),
        (TENANTS, {"gpu_ids": 0}, None),
        (TENANTS + WHOLE_GPU, {"gpu_ids": "0:1"}, 0.9),
        (RENAMED_TENANTS, {"gpu_ids": "0:1,0:2"}, 0.45),
    ],
    ids=[
        *("pod", "uuid", "ambiguous", "no such pod", "MIG", "only one", "blank", "garbage"),
        *("renamed", "MIG parent", "MIG instance", "renamed MIG instances"),
    ],
)
def test_dcgm_gives_the_engines_gpus_or_nothing(monkeypatch, page, settings, expected):
    with page_server({"/metrics": page}) as url:
        reading = Rig(monkeypatch, dcgm_url=url, **settings).read_at(1).request()
    assert reading == (expected and (expected, 1, 0, "dcgm"))


def renamed_page(energy=1):
    utilisation = 'DCGM_FI_DEV_GPU_UTIL_RATIO{gpu="0"} 0.7\n'
    return f'{utilisation}DCGM_FI_DEV_GPU_ENERGY_JOULES_TOTAL{{gpu="0"}} {energy}\n'


@pytest.mark.parametrize("page", [dcgm_page, renamed_page])
def test_a_collection_that_dcgm_repeats_is_one_sample_that_ages(monkeypatch, page):
    pages = {"/metrics": page()}
    with page_server(pages) as url:
        rig = Rig(monkeypatch, dcgm_url=f"{url}/metrics", gpu_ids=[0]).read_at(1).read_at(2).read_at(50)
        assert rig.request(e2e_ms=10_000) == (0.7, 1, 9000, "dcgm")
        assert rig.request(at_s=50) is None
        pages["/metrics"] = page(energy=2)
        assert rig.read_at(51).request(at_s=50) == (0.7, 1, 0, "dcgm")
    assert rig.read_at(52).request(at_s=52) is None


def test_an_exporter_that_collected_each_second_is_stale_soon_after_it_freezes(monkeypatch):
    with page_server(pages := {}) as url:
        rig = Rig(monkeypatch, dcgm_url=url, gpu_ids=[0])
        for second in range(20):
            pages["/metrics"] = dcgm_page(energy=min(second, 10))
            rig.read_at(second)
    assert (rig.request(at_s=12), rig.request(at_s=18)) == ((0.7, 1, 3000, "dcgm"), None)
