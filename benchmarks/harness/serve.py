"""The server's process: prints its URL, then obeys lines of JSON until its input ends.

Filling the bucket from here, and not over HTTP, keeps thousands of objects quick to load.
"""

import json
import ssl
import sys
from pathlib import Path

from gcsblockfs.testing import LocalGCS
from harness.data import stored_objects
from harness.server import BUCKET, OUTPUT_FOLDER

# Data sets are old, and readers may treat a version that is only seconds old with more care.
OBJECT_AGE_SECONDS = 24 * 3600


def serve(certificate: str | None = None) -> None:
    context = None
    if certificate:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate)
    # MD5 would take the cores that it shares with the client. Every object still has a crc32c.
    with LocalGCS(ssl_context=context, without=["md5"]) as server:
        server.create_bucket(BUCKET)
        print(server.url, flush=True)
        for line in sys.stdin:
            answer = None
            match json.loads(line):
                case ["load", folder]:
                    for name, content in stored_objects(Path(folder)):
                        server.put(f"{BUCKET}/{name}", content, age=OBJECT_AGE_SECONDS)
                case ["drop_output"]:
                    for name in server.names(BUCKET):
                        if name.startswith(f"{OUTPUT_FOLDER}/"):
                            server.delete(f"{BUCKET}/{name}")
                case ["count_parts"]:
                    sent = sum(request.operation == "upload_part" for request in server.requests)
                    answer = sent, len(server.open_parts)
                case unknown:
                    raise ValueError(f"unknown order: {unknown}")
            print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    serve(*sys.argv[1:])
