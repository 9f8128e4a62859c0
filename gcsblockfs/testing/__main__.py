"""Runs the local server as a process of its own."""

import argparse
import signal
import ssl
import time
from contextlib import suppress

from gcsblockfs.testing import LocalGCS
from gcsblockfs.testing._features import FEATURES

# Python runs signal handlers in the main thread, which sleeps on if another one took the signal.
_SIGNAL_POLL_SECONDS = 0.2


def _make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m gcsblockfs.testing",
        description="Serve an in-memory GCS on 127.0.0.1. The first line printed is its URL.",
    )
    add = parser.add_argument
    add("--port", type=int, default=0, metavar="N", help="default: any free port")
    add("--latency", type=float, default=0.0, metavar="S", help="seconds added to each request")
    add("--stream-rate", type=float, metavar="BYTES_PER_S", help="pace of each body")
    add("--link-rate", type=float, metavar="BYTES_PER_S", help="pace of all bodies together")
    add("--connect-latency", type=float, default=0.0, metavar="S", help="cost of a new connection")
    add("--object-age", type=float, default=0.0, metavar="S", help="age of objects that are put")
    add("--without", action="append", default=[], choices=FEATURES, help="lack it; repeatable")
    add("--certfile", metavar="F", help="serve HTTPS with this PEM certificate chain")
    add("--keyfile", metavar="F", help="its private key, if not in the same file")
    add("--bucket", action="append", default=[], metavar="NAME", help="create it; repeatable")
    return parser


def _serve(options: argparse.Namespace) -> None:
    ssl_context = None
    if options.certfile:
        ssl_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        ssl_context.load_cert_chain(options.certfile, options.keyfile)
    with LocalGCS(
        latency=options.latency,
        stream_rate=options.stream_rate,
        link_rate=options.link_rate,
        connect_latency=options.connect_latency,
        object_age=options.object_age,
        without=options.without,
        port=options.port,
        ssl_context=ssl_context,
    ) as server:
        for name in options.bucket:
            server.create_bucket(name)
        print(server.url, flush=True)
        while True:
            time.sleep(_SIGNAL_POLL_SECONDS)


def _main() -> None:
    parser = _make_parser()
    options = parser.parse_args()
    if options.keyfile and not options.certfile:
        parser.error("--keyfile needs --certfile")
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt):
            _serve(options)
    except (OSError, ValueError, OverflowError) as error:
        parser.exit(1, f"{parser.prog}: {error}\n")


if __name__ == "__main__":
    _main()
