"""The local GCS server in a process of its own, driven through its control routes."""

import http.client
import json
import os
import ssl
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

BUCKET = "bench"


@dataclass(frozen=True)
class Network:
    latency: float
    stream_rate: float | None


STANDARD_NETWORK = Network(latency=0.037, stream_rate=225e6)
UNSHAPED_NETWORK = Network(latency=0.0, stream_rate=None)


@dataclass(frozen=True)
class Server:
    url: str
    network: Network
    tls: ssl.SSLContext | None

    def connect(self) -> http.client.HTTPConnection:
        address = urlsplit(self.url).netloc
        if self.tls:
            return http.client.HTTPSConnection(address, timeout=120, context=self.tls)
        return http.client.HTTPConnection(address, timeout=120)

    def control(self, route: str, **arguments: Any) -> None:
        with closing(self.connect()) as connection:
            _call(connection, "POST", f"/_local/{route}", json.dumps(arguments).encode())

    def counters(self) -> dict[str, int]:
        with closing(self.connect()) as connection:
            return json.loads(_call(connection, "GET", "/_local/counters"))

    def settled_counters(self, quiet_seconds: float) -> dict[str, int]:
        """The counters once they have stood still, so that trailing read-ahead is in them."""
        previous = None
        while (current := self.counters()) != previous:
            previous = current
            time.sleep(quiet_seconds)
        return current

    def upload(self, objects: Iterable[tuple[str, bytes]], **fields: str) -> list[str]:
        """Store objects, uncounted and unshaped, and return their generations."""
        with closing(self.connect()) as connection:
            route = f"/_local/objects/{BUCKET}/{{}}?{urlencode(fields)}"
            replies = [
                _call(connection, "PUT", route.format(quote(name, safe="")), content)
                for name, content in objects
            ]
        return [str(json.loads(reply)["generation"]) for reply in replies]

    def download(self, names: Iterable[str]) -> list[bytes]:
        """Read objects without any contender's help."""
        with self.unshaped(), closing(self.connect()) as connection:
            return [_call(connection, "GET", media_route(name)) for name in names]

    def empty_bucket(self) -> None:
        with closing(self.connect()) as connection:
            _call(connection, "DELETE", f"/_local/objects/{BUCKET}/")

    @contextmanager
    def unshaped(self) -> Iterator[None]:
        """Lift the latency and the rate, to shorten work that is not timed."""
        self.control("network", **asdict(UNSHAPED_NETWORK))
        try:
            yield
        finally:
            self.control("network", **asdict(self.network))


def media_route(name: str) -> str:
    return f"/download/storage/v1/b/{BUCKET}/o/{quote(name, safe='')}?alt=media"


@contextmanager
def running_server(network: Network, scratch: Path, *, tls: bool = False) -> Iterator[Server]:
    command = [sys.executable, "-m", "gcsblockfs.testing", "--bucket", BUCKET]
    context = None
    if tls:
        certificate, context = _trusted_certificate(scratch)
        command += ["--certfile", certificate, "--keyfile", certificate]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().strip()
            if not url:
                raise RuntimeError(f"the server did not start: {' '.join(command)}")
            server = Server(url, network, context)
            server.control("network", **asdict(network))
            yield server
        finally:
            process.terminate()


def _trusted_certificate(folder: Path) -> tuple[str, ssl.SSLContext]:
    """Issue a loopback certificate that this process and its children trust."""
    import trustme

    authority = trustme.CA()
    authority_file, server_file = str(folder / "ca.pem"), str(folder / "server.pem")
    authority.cert_pem.write_to_path(authority_file)
    issued = authority.issue_cert("127.0.0.1", "localhost")
    issued.private_key_and_cert_chain_pem.write_to_path(server_file)
    # aiohttp reads SSL_CERT_FILE when it is imported, so gcsfs is imported only after this.
    os.environ["REQUESTS_CA_BUNDLE"] = os.environ["SSL_CERT_FILE"] = authority_file
    return server_file, ssl.create_default_context(cafile=authority_file)


def _call(
    connection: http.client.HTTPConnection, method: str, route: str, body: bytes | None = None
) -> bytes:
    connection.request(method, route, body)
    reply = connection.getresponse()
    content = reply.read()
    if reply.status >= 300:
        raise RuntimeError(f"{method} {route} gave {reply.status}: {content[:200]!r}")
    return content
