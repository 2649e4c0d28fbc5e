"""A model's own log lines and Prometheus metrics."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from ..log import log
from .errors import TritonModelException


class Logger:
    INFO, WARNING, ERROR, VERBOSE = "Info", "Warning", "Error", "Debug"

    @staticmethod
    def log(message: str, level: str = INFO) -> None:
        log.write(level, str(message))

    @staticmethod
    def log_info(message: str) -> None:
        Logger.log(message, Logger.INFO)

    @staticmethod
    def log_warn(message: str) -> None:
        Logger.log(message, Logger.WARNING)

    @staticmethod
    def log_error(message: str) -> None:
        Logger.log(message, Logger.ERROR)

    @staticmethod
    def log_verbose(message: str) -> None:
        Logger.log(message, Logger.VERBOSE)


class MetricFamily:
    COUNTER, GAUGE, HISTOGRAM = "Counter", "Gauge", "Histogram"

    def __init__(self, name: str, description: str, kind: str) -> None:
        self._family = {"name": name, "description": description, "kind": kind}

    def Metric(
        self, labels: dict[str, object] | None = None, buckets: Iterable[float] | None = None
    ) -> Metric:
        texts = {name: str(value) for name, value in (labels or {}).items()}
        return Metric({**self._family, "labels": texts, "buckets": [float(it) for it in buckets or ()]})


class Metric:
    def __init__(self, series: dict[str, Any]) -> None:
        self._series, self._value = series, 0.0
        log.record("Metric", {"series": series, "change": None})

    def increment(self, value: float) -> None:
        if value < 0 and self._series["kind"] == MetricFamily.COUNTER:
            raise TritonModelException("a counter cannot go down")
        self._change("Add", value, self._value + value, (MetricFamily.COUNTER, MetricFamily.GAUGE))

    def set(self, value: float) -> None:
        self._change("Set", value, value, (MetricFamily.GAUGE,))

    def observe(self, value: float) -> None:
        self._change("Observe", value, self._value, (MetricFamily.HISTOGRAM,))

    def value(self) -> float:
        """This worker's part of it."""
        return self._value

    def _change(self, change: str, value: float, result: float, kinds: tuple[str, ...]) -> None:
        if self._series["kind"] not in kinds:
            raise TritonModelException(f"a {self._series['kind'].lower()} has no such operation")
        if not log.is_trial:
            self._value = float(result)
            log.record("Metric", {"series": self._series, "change": {change: float(value)}})
