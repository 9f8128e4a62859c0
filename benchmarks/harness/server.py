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

from harness import SOURCE_TREE
from harness.networks import Network

BUCKET = "bench"
#: Where jobs write. It is emptied after each run.
OUTPUT_FOLDER = "out"


@dataclass(frozen=True)
class Server:
    """A handle that any process can use."""

    url: str
    network: Network

    def connect(self) -> http.client.HTTPConnection:
        address = urlsplit(self.url)
        if address.scheme == "https":
            context = ssl.create_default_context(cafile=os.environ["SSL_CERT_FILE"])
            return http.client.HTTPSConnection(address.netloc, timeout=120, context=context)
        return http.client.HTTPConnection(address.netloc, timeout=120)

    def control(self, route: str, **arguments: Any) -> None:
        with closing(self.connect()) as connection:
            _call(connection, "POST", f"/_local/{route}", json.dumps(arguments).encode())

    def counters(self) -> dict[str, int]:
        with closing(self.connect()) as connection:
            return json.loads(_call(connection, "GET", "/_local/counters"))

    def settled_counters(self, quiet_seconds: float) -> dict[str, int]:
        """The counters once they have stood still, so that trailing read-ahead is in them."""
        previous = self.counters()
        while previous["requests"]:
            time.sleep(quiet_seconds + self.network.latency + self.network.connect_latency)
            if (current := self.counters()) == previous:
                break
            previous = current
        return previous

    def upload(self, objects: Iterable[tuple[str, bytes | memoryview]], **fields: str) -> list[str]:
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

    def shape(self) -> None:
        self.control("network", **asdict(self.network))

    @contextmanager
    def unshaped(self) -> Iterator[None]:
        """Lift the latency and the rates, to shorten work that is not timed."""
        self.control("network", **asdict(Network()))
        try:
            yield
        finally:
            self.shape()


@dataclass
class ServerProcess:
    """What only the process that started the server can do."""

    server: Server
    process: subprocess.Popen[str]
    loaded: Path | None = None

    def load(self, folder: Path) -> None:
        """Make the bucket hold this data set and nothing else."""
        if folder != self.loaded:
            self.server.empty_bucket()
            self._order("load", str(folder))
            self.loaded = folder

    def tidy(self) -> None:
        """Undo all that a run may have done."""
        self._order("drop_output")
        self.server.control("clear_faults")
        self.server.control("reset_counters")
        self.server.shape()

    def count_parts(self) -> tuple[int, int]:
        """Of multipart uploads: those among the latest requests, and those still being billed."""
        return self._order("count_parts")

    def _order(self, *words: str) -> Any:
        print(json.dumps(words), file=self.process.stdin, flush=True)
        if not (answer := self.process.stdout.readline()):
            raise RuntimeError(f"the server ended during {words[0]}")
        return json.loads(answer)


def media_route(name: str) -> str:
    return f"/download/storage/v1/b/{BUCKET}/o/{quote(name, safe='')}?alt=media"


@contextmanager
def running_server(
    network: Network, scratch: Path, *, tls: bool = False
) -> Iterator[ServerProcess]:
    command = [sys.executable, "-m", "harness.serve"]
    if tls:
        command.append(_trusted_certificate(scratch))
    with subprocess.Popen(
        command,
        cwd=Path(__file__).parents[1],
        env=os.environ | {"PYTHONPATH": str(SOURCE_TREE)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            url = process.stdout.readline().strip()
            if not url:
                raise RuntimeError(f"the server did not start: {' '.join(command)}")
            server = Server(url, network)
            server.shape()
            yield ServerProcess(server, process)
        finally:
            process.terminate()


def _trusted_certificate(folder: Path) -> str:
    """Issue a loopback certificate that this process and its children trust."""
    import trustme

    authority = trustme.CA()
    authority_file, server_file = str(folder / "ca.pem"), str(folder / "server.pem")
    authority.cert_pem.write_to_path(authority_file)
    issued = authority.issue_cert("127.0.0.1", "localhost")
    issued.private_key_and_cert_chain_pem.write_to_path(server_file)
    # aiohttp reads SSL_CERT_FILE when it is imported, so gcsfs is imported only after this.
    os.environ["REQUESTS_CA_BUNDLE"] = os.environ["SSL_CERT_FILE"] = authority_file
    return server_file


def _call(
    connection: http.client.HTTPConnection,
    method: str,
    route: str,
    body: bytes | memoryview | None = None,
) -> bytes:
    connection.request(method, route, body)
    reply = connection.getresponse()
    content = reply.read()
    if reply.status >= 300:
        raise RuntimeError(f"{method} {route} gave {reply.status}: {content[:200]!r}")
    return content
