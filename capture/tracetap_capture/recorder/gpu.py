"""GPU utilisation, from NVML or from the node's dcgm-exporter, for the engine's own GPUs only.

Where it cannot be told which GPUs those are, nothing is recorded.
"""

import time
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any
from urllib.parse import urlsplit

from prometheus_client import CollectorRegistry, Counter
from prometheus_client.samples import Sample

from tracetap_capture.engines.history import GpuHistory, GpuSample
from tracetap_capture.engines.series import parse_samples
from tracetap_capture.recorder.fetch import fetch
from tracetap_capture.recorder.periodic import Periodic
from tracetap_capture.settings import Settings
from tracetap_capture.settings.section import is_local
from tracetap_record.record import Record

_PERCENT = "DCGM_FI_DEV_GPU_UTIL"
_RATIO = "DCGM_FI_PROF_GR_ENGINE_ACTIVE"  # MIG instances have only this one
# The exporter repeats its last collection, with no time on it. These move with every new one.
_SIGNS_OF_LIFE = ("DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION", "DCGM_FI_DEV_POWER_USAGE")


class NoReadingError(Exception):
    """The message gives the cause and the cure."""


class Nvml:
    name = "nvml"
    interval_s = 0.25  # The driver averages over 1/6 s to 1 s, by product.
    retry_s = 30.0
    max_age_s = 2.0

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._devices: list[Any] = []

    def read(self) -> float | None:
        if not (self._settings.gpu_ids or is_local(self._settings.upstream)):
            raise NoReadingError("The engine is on another host: give its node's exporter as --dcgm-url.")
        import pynvml

        try:
            self._devices = self._devices or self._find(pynvml)
            rates = [pynvml.nvmlDeviceGetUtilizationRates(device) for device in self._devices]
        except pynvml.NVMLError as error:
            raise NoReadingError(
                f"No GPU reading ({error}). If the engine has one, give --dcgm-url."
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
    max_age_s = 35.0  # It collects every 30 s unless told otherwise.

    def __init__(self, url: str, settings: Settings) -> None:
        self._url = url if urlsplit(url).path else f"{url}/metrics"
        self._settings = settings
        self._last: list[float] = []

    def read(self) -> float | None:
        """None until the exporter has collected anew."""
        try:
            page = fetch(self._url).body.decode(errors="replace")
            found = parse_samples(page, (_PERCENT, _RATIO, *_SIGNS_OF_LIFE))
        except (OSError, ValueError) as error:
            cause = error if isinstance(error, OSError) else "malformed metrics"
            raise NoReadingError(f"No reading from dcgm-exporter ({cause}). Check --dcgm-url.") from None
        own = {
            name: [sample for sample in samples if self._is_own(sample.labels)]
            for name, samples in found.items()
        }
        by_device = _by_device(own.get(_RATIO, ()), 1) | _by_device(own.get(_PERCENT, ()), 100)
        if not by_device:
            raise NoReadingError(
                "dcgm-exporter lists no such GPU. Check --dcgm-url, --gpu-ids and --gpu-pod."
            )
        if len(by_device) > 1 and not (self._settings.gpu_ids or self._settings.gpu_pod):
            raise NoReadingError(f"dcgm-exporter lists {len(by_device)} GPUs: give --gpu-ids or --gpu-pod.")
        earlier = self._last
        self._last = sorted(sample.value for samples in own.values() for sample in samples)
        return fmean(by_device.values()) if self._last != earlier else None

    def _is_own(self, labels: Mapping[str, str]) -> bool:
        names = {labels.get("gpu"), labels.get("UUID"), labels.get("uuid")}
        return (
            (not self._settings.gpu_ids or not names.isdisjoint(self._settings.gpu_ids))
            and self._settings.gpu_pod in (None, labels.get("pod", labels.get("pod_name")))
            and (
                not self._settings.gpu_pod
                or self._settings.gpu_namespace
                in (None, labels.get("namespace", labels.get("pod_namespace")))
            )
        )


def _by_device(samples: Sequence[Sample], full_scale: float) -> dict[tuple[str | None, ...], float]:
    """A shared GPU is listed once for each pod. DCGM writes a huge number where it has no value."""
    return {
        tuple(map(sample.labels.get, ("gpu", "UUID", "GPU_I_ID"))): sample.value / full_scale
        for sample in samples
        if sample.value <= full_scale
    }


class GpuSampler:
    def __init__(self, settings: Settings, registry: CollectorRegistry) -> None:
        self._source = Dcgm(settings.dcgm_url, settings) if settings.dcgm_url else Nvml(settings)
        self._history = GpuHistory(self._source.name, self._source.max_age_s)
        self._results = Counter(
            "tracetap_gpu_reads", "Attempts to read the GPUs.", ["result"], registry=registry
        )
        self.trouble: str | None = None
        self.has_tried = False
        self.job = Periodic("GPU sampler", self.step)

    def step(self) -> float:
        try:
            utilisation = self._source.read()
            if utilisation is not None and utilisation <= 1:
                self._history.add(GpuSample(time.time(), utilisation))
            self.trouble = None
        except NoReadingError as error:
            self.trouble = str(error)
        self.has_tried = True
        self._results.labels("failed" if self.trouble else "ok").inc()
        return self._source.retry_s if self.trouble else self._source.interval_s

    def annotate(self, record: Record) -> None:
        """While the source fails, its last reading may be arbitrarily wrong."""
        if not self.trouble:
            self._history.annotate(record)
