"""Repeating a delete or a move, whose first attempt may have worked, without harm to a rival.

GCS knows a repeat by its idempotency token for about a minute. After that the repeat would act on
whatever has the name by then, so it must name the generation that it means.
"""

from __future__ import annotations

import time

from gcsblockfs._base.status import Code
from gcsblockfs._gcs.resources import object_route, resource_of, version_of
from gcsblockfs._gcs.session import Session
from gcsblockfs._http.faults import Fault

# The server's `Date` has whole seconds, and its machines' clocks differ.
_CLOCK_ERROR_SECONDS = 2.0


def generation_from_before(
    session: Session, path: str, began: float, must_know: bool = True
) -> str | None:
    """The live generation if it was there at `began`, by the retry clock.

    None if the name is free, or was written since. If there is no telling, `must_know` raises.
    """
    reply = session.call("GET", session.url(object_route(path)), {}, accept=(404,))
    if reply.status == 404:
        return None
    live = version_of(path.partition("/")[0], resource_of(reply.json()))
    began_at = (session.server_time() or time.time()) - (session.retry.clock() - began)
    written_at = began_at if live.written_at is None else live.written_at
    if must_know and 0 <= written_at - began_at < _CLOCK_ERROR_SECONDS:
        cause = "a reply was lost, and the object may be a new one of the same name; it was kept"
        raise Fault(Code.ABORTED, cause)
    return live.generation if written_at < began_at else None
