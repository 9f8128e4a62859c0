"""Changes that move no data. They raise a `Fault`: what a lost reply means is up to the caller."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gcsblockfs._gcs.resources import Resource, object_route, split_object_path
from gcsblockfs._gcs.session import Session

# The server says nothing while it joins the parts of an object.
JOINING_SECONDS = 60.0


def compose(
    session: Session,
    path: str,
    parts: Sequence[tuple[str, str | None]],
    resource: Resource,
    **query: Any,
) -> Resource:
    """Store the concatenation of `parts`, each a path and a generation, as `path`."""
    sources = [
        {"name": split_object_path(part)[1], **({"generation": number} if number else {})}
        for part, number in parts
    ]
    url = session.url(f"{object_route(path)}/compose", **query)
    request = {"sourceObjects": sources, "destination": resource}
    return dict(session.call_with_json("POST", url, request, patience=JOINING_SECONDS).json())


def patch(session: Session, path: str, changes: Resource, **query: Any) -> Resource:
    """Change the fields that `changes` names. None deletes one."""
    url = session.url(object_route(path), **query)
    return dict(session.call_with_json("PATCH", url, changes).json())
