"""GPU utilisation, from NVML or from the node's dcgm-exporter, for the engine's own GPUs only.

If it is not clear which GPUs are the engine's, nothing is recorded.
"""

import time
from collections.abc import Collection, Mapping, Sequence
from statistics import fmean
from typing import Any
from urllib.parse import urlsplit

from prometheus_client import CollectorRegistry, Counter

from tracetap_capture.engines.history import GpuHistory, GpuSample
from tracetap_capture.engines.series import Sample, parse_samples
from tracetap_capture.recorder.fetch import fetch
from tracetap_capture.recorder.periodic import Periodic
from tracetap_capture.settings import Settings
from tracetap_capture.settings.section import is_local
from tracetap_record.record import Record

# Each utilisation series and its full scale. Version 4.9 of the exporter renamed all of them.
_GPU_BUSY = {"DCGM_FI_DEV_GPU_UTIL": 100, "DCGM_FI_DEV_GPU_UTIL_RATIO": 1}
# Only these describe a single MIG instance. For a whole GPU they are the second choice.
_ENGINE_BUSY = {"DCGM_FI_PROF_GR_ENGINE_ACTIVE": 1, "DCGM_FI_PROF_GR_ENGINE_UTIL_RATIO": 1}
# The exporter repeats its last collection, with no timestamp. These values change with every new one.
_ALWAYS_CHANGING = (
    *("DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION", "DCGM_FI_DEV_POWER_USAGE"),
    *("DCGM_FI_DEV_GPU_ENERGY_JOULES_TOTAL", "DCGM_FI_DEV_BOARD_POWER_WATTS"),
)

type Device = tuple[str, str]  # a GPU's index or UUID, and the id of its MIG instance or ""


class NoReadingError(Exception):
    """The message gives the cause and the fix."""


class Nvml:
    name = "nvml"
    interval_s = 0.25  # The driver averages over 1/6 s to 1 s, depending on the GPU.
    retry_s = 30.0
    max_age_s = 2.0

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._devices: list[Any] = []

    def read(self) -> float | None:
        if not (self._settings.gpu_ids or is_local(self._settings.upstream)):
            raise NoReadingError("The engine is on another host. Set --dcgm-url to its node's dcgm-exporter.")
        import pynvml

        try:
            self._devices = self._devices or self._find(pynvml)
            rates = [pynvml.nvmlDeviceGetUtilizationRates(device) for device in self._devices]
        except pynvml.NVMLError as error:
            raise NoReadingError(
                f"No GPU reading ({error}). If the engine uses a GPU, set --dcgm-url."
            ) from None
        return fmean(rate.gpu for rate in rates) / 100

    def _find(self, nvml: Any) -> list[Any]:
        nvml.nvmlInit()
        if names := self._settings.gpu_ids:
            by_index, by_uuid = nvml.nvmlDeviceGetHandleByIndex, nvml.nvmlDeviceGetHandleByUUID
            return [by_index(int(name)) if name.isdecimal() else by_uuid(name) for name in names]
        if (count := nvml.nvmlDeviceGetCount()) != 1:
            raise NoReadingError(f"NVML shows {count} GPUs: name the engine's with --gpu-ids.")
        return [nvml.nvmlDeviceGetHandleByIndex(0)]


class Dcgm:
    name = "dcgm"
    interval_s = retry_s = 1.0
    max_age_s = 35.0  # It collects every 30 s by default.

    def __init__(self, url: str, settings: Settings) -> None:
        self._url = url if urlsplit(url).path else f"{url}/metrics"
        self._settings = settings
        self._last: list[float] = []

    def read(self) -> float | None:
        """None until the exporter has collected new values."""
        try:
            page = fetch(self._url).body.decode(errors="replace")
            found = parse_samples(page, (*_GPU_BUSY, *_ENGINE_BUSY, *_ALWAYS_CHANGING))
        except (OSError, ValueError) as error:
            cause = error if isinstance(error, OSError) else "malformed metrics"
            raise NoReadingError(f"No reading from dcgm-exporter ({cause}). Check --dcgm-url.") from None
        own = {
            name: [sample for sample in samples if self._is_own(sample.labels)]
            for name, samples in found.items()
        }
        by_device = _utilisation_by_device(own)
        self._require_own_devices(by_device.keys())
        earlier = self._last
        self._last = sorted(sample.value for samples in own.values() for sample in samples)
        return fmean(by_device.values()) if self._last != earlier else None

    def _require_own_devices(self, devices: Collection[Device]) -> None:
        if not devices:
            raise NoReadingError(
                "dcgm-exporter reports no utilisation for the chosen GPUs. "
                "Check --dcgm-url, --gpu-ids and --gpu-pod."
            )
        if self._settings.gpu_pod or len(devices) == 1:
            return
        instances = sorted(f"{gpu}:{instance}" for gpu, instance in devices if instance)
        if instances and not all(":" in name for name in self._settings.gpu_ids or [""]):
            raise NoReadingError(
                f"dcgm-exporter lists the MIG instances {', '.join(instances[:8])}, which may have other "
                f"tenants. Name the engine's with --gpu-pod, or as in --gpu-ids {instances[0]}."
            )
        if not self._settings.gpu_ids:
            raise NoReadingError(
                f"dcgm-exporter lists {len(devices)} GPUs. Name the engine's with --gpu-ids or --gpu-pod."
            )

    def _is_own(self, labels: Mapping[str, str]) -> bool:
        settings = self._settings
        names = {labels[key] for key in ("gpu", "UUID", "uuid") if key in labels}
        if instance := labels.get("GPU_I_ID"):
            names |= {f"{name}:{instance}" for name in names}
        if settings.gpu_ids and names.isdisjoint(settings.gpu_ids):
            return False
        pod = labels.get("pod", labels.get("pod_name"))
        namespace = labels.get("namespace", labels.get("pod_namespace"))
        return not settings.gpu_pod or (
            pod == settings.gpu_pod and settings.gpu_namespace in (None, namespace)
        )


def _utilisation_by_device(samples: Mapping[str, Sequence[Sample]]) -> dict[Device, float]:
    """Utilisation by device. A shared GPU is listed once for each pod, and a huge number means no value."""
    found: dict[Device, float] = {}
    for name, full_scale in (_ENGINE_BUSY | _GPU_BUSY).items():
        for _, labels, value in samples.get(name, ()):
            instance = labels.get("GPU_I_ID", "")
            if value <= full_scale and not (instance and name in _GPU_BUSY):
                found[labels.get("gpu") or labels.get("UUID", ""), instance] = value / full_scale
    partitioned = {gpu for gpu, instance in found if instance}
    return {device: share for device, share in found.items() if device[1] or device[0] not in partitioned}


class GpuSampler:
    def __init__(self, settings: Settings, registry: CollectorRegistry) -> None:
        self._source = Dcgm(settings.dcgm_url, settings) if settings.dcgm_url else Nvml(settings)
        self._history = GpuHistory(self._source.name, self._source.max_age_s)
        self._results = Counter(
            "tracetap_gpu_reads", "Attempts to read the GPUs.", ["result"], registry=registry
        )
        self.problem: str | None = None
        self.has_tried = False
        self.job = Periodic("GPU sampler", self.step)

    def step(self) -> float:
        try:
            utilisation = self._source.read()
            if utilisation is not None and utilisation <= 1:
                self._history.add(GpuSample(time.time(), utilisation))
            self.problem = None
        except NoReadingError as error:
            self.problem = str(error)
        self.has_tried = True
        self._results.labels("failed" if self.problem else "ok").inc()
        return self._source.retry_s if self.problem else self._source.interval_s

    def annotate(self, record: Record) -> None:
        """Add GPU utilisation, unless the source is failing and its last reading may be out of date."""
        if not self.problem:
            self._history.annotate(record)
