"""Prometheus metrics. Labels come from the table of endpoints, never from a request."""

from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest


class Metrics:
    """The counts of one server."""

    def __init__(self, pending: Callable[[], float]) -> None:
        self._registry = registry = CollectorRegistry()
        self._requests = Counter("dusknet_requests", "Requests that have ended", ["path", "status"], registry=registry)
        self._seconds = Histogram(
            "dusknet_request_seconds", "From the headers to a successful answer", ["path"], registry=registry
        )
        Gauge("dusknet_pending_requests", "Pictures that are queued or running", registry=registry).set_function(
            pending
        )
        ProcessCollector(registry=registry)

    def count(self, path: str, status: int, seconds: float) -> None:
        """Records a request. Refusals are not timed, since they would make an overloaded server look quick."""
        self._requests.labels(path, status).inc()
        if status == 200:
            self._seconds.labels(path).observe(seconds)

    def exposition(self) -> bytes:
        """The metrics in Prometheus's text format."""
        return generate_latest(self._registry)
