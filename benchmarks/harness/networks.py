"""The simulated networks that every figure names."""

from dataclasses import dataclass

from harness import MB


@dataclass(frozen=True)
class Network:
    """Seconds and bytes per second, under the names of `LocalGCS`. None is no limit."""

    latency: float = 0.0
    stream_rate: float | None = None
    link_rate: float | None = None
    connect_latency: float = 0.0

    @property
    def name(self) -> str:
        return next((name for name, known in NETWORKS.items() if known == self), str(self))

    def __str__(self) -> str:
        parts = [f"{self.latency * 1000:g} ms per request"]
        if self.stream_rate:
            parts.append(f"{self.stream_rate / MB:g} MB/s per stream")
        if self.link_rate:
            parts.append(f"{self.link_rate / MB:g} MB/s in all")
        if self.connect_latency:
            parts.append(f"{self.connect_latency * 1000:g} ms to connect")
        return ", ".join(parts)


NETWORKS = {
    "region": Network(latency=0.037, stream_rate=225e6),
    "vm": Network(latency=0.085, stream_rate=65e6, link_rate=250e6, connect_latency=0.004),
    "laptop": Network(latency=0.060, link_rate=12.5e6, connect_latency=0.060),
    "loopback": Network(),
}
#: Those that stand for a real place.
REAL_NETWORKS = ("region", "vm", "laptop")
