"""Object listings. A page token is a position, so pages are not a snapshot, as on GCS."""

import base64
import bisect
import heapq
import json
import re
from collections.abc import Iterator
from itertools import islice
from operator import itemgetter

from gcsblockfs.testing._faults import Fault
from gcsblockfs.testing._fields import parse_selection
from gcsblockfs.testing._messages import ApiError, Reply, is_true, json_reply, optional_count
from gcsblockfs.testing._resources import StoredObject
from gcsblockfs.testing._routes import Call
from gcsblockfs.testing._store import Bucket, Store, index_after

# A name, and how many of the entries that it gives rise to come before this position.
_Position = tuple[str, int]
# An object, or a prefix that stands for many.
_Entry = StoredObject | str

# A folder comes after every entry of the object with its name.
_FOLDER_ORDINAL = 1 << 62

_MAX_GLOB_BYTES = 1024
_GLOB_TOKEN = re.compile(r"\\.|\*\*/?|\[!?[^\]]+\]|.", re.DOTALL)
_GLOB_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*?", "*": "[^/]*?", "?": "[^/]"}


def list_objects(store: Store, call: Call, fault: Fault, page_size: int) -> Reply:
    query = call.request.query
    limit = min(optional_count(query, "maxResults") or page_size, page_size)
    start = _decode_token(query["pageToken"]) if query.get("pageToken") else ("", 0)
    with store.lock:
        found = list(islice(_entries_locked(store.bucket(call.bucket), query, start), limit + 1))
    next_position = found.pop()[0] if len(found) > limit else None
    if fault.kind == "empty_page":
        found, next_position = [], start

    selection = parse_selection(query.get("fields", ""))
    if selection is None or "*" in selection:
        selection = dict.fromkeys(("kind", "nextPageToken", "prefixes", "items"))
    members = [b'"kind": "storage#objects"'] if "kind" in selection else []
    if next_position and "nextPageToken" in selection:
        members.append(b'"nextPageToken": "%b"' % _encode_token(next_position))
    prefixes = [entry for _, entry in found if isinstance(entry, str)]
    if prefixes and "prefixes" in selection:
        members.append(b'"prefixes": %b' % json.dumps(prefixes).encode())
    if len(found) > len(prefixes) and "items" in selection:
        of_item = selection["items"]
        items = [entry.listed(of_item) for _, entry in found if not isinstance(entry, str)]
        members.append(b'"items": [%b]' % b", ".join(items))
    return json_reply(b"{%b}" % b", ".join(members))


def _entries_locked(
    bucket: Bucket, query: dict[str, str], start: _Position
) -> Iterator[tuple[_Position, _Entry]]:
    with_folders = is_true(query, "includeFoldersAsPrefixes")
    if with_folders and query.get("delimiter") != "/":
        raise ApiError(400, "includeFoldersAsPrefixes needs the delimiter /.")
    entries = _walk_locked(bucket, query, start)
    if not (with_folders and bucket.hierarchical):
        return entries
    objects = (found for found in entries if not isinstance(found[1], str))  # the rest are folders
    return heapq.merge(objects, _walk_folders_locked(bucket, query, start), key=itemgetter(0))


def _walk_folders_locked(
    bucket: Bucket, query: dict[str, str], start: _Position
) -> Iterator[tuple[_Position, _Entry]]:
    prefix, end_offset, glob = query.get("prefix", ""), query.get("endOffset"), _glob_of(query)
    names = bucket.folder_names
    index = bisect.bisect_left(names, max(prefix, query.get("startOffset", ""), start[0]))
    while index < len(names) and (name := names[index]).startswith(prefix):
        if name == prefix:
            index += 1
            continue
        if end_offset and name >= end_offset:
            return
        name = name[: name.index("/", len(prefix)) + 1]
        if glob is None or glob.fullmatch(name):
            yield (name, _FOLDER_ORDINAL), name
        index = index_after(names, name, index)


def _walk_locked(
    bucket: Bucket, query: dict[str, str], start: _Position
) -> Iterator[tuple[_Position, _Entry]]:
    prefix, delimiter = query.get("prefix", ""), query.get("delimiter", "")
    end_offset = query.get("endOffset")
    all_versions = is_true(query, "versions")
    with_markers = is_true(query, "includeTrailingDelimiter")
    glob = _glob_of(query)
    names = bucket.names
    index = bisect.bisect_left(names, max(prefix, query.get("startOffset", ""), start[0]))
    while index < len(names):
        name = names[index]
        if not name.startswith(prefix) or (end_offset and name >= end_offset):
            return
        index += 1
        entries: list[_Entry]
        if all_versions:
            entries = [*bucket.versions_locked(name)]
        elif name in bucket.live:
            entries = [bucket.live[name]]
        else:
            continue
        if delimiter and (cut := name.find(delimiter, len(prefix))) >= 0:
            listed_name = name[: cut + len(delimiter)]
            entries = [*entries, name] if with_markers and listed_name == name else [listed_name]
            index = index_after(names, listed_name, index)
        else:
            listed_name = name
        if glob is None or glob.fullmatch(listed_name):
            for ordinal in range(start[1] if name == start[0] else 0, len(entries)):
                yield (name, ordinal), entries[ordinal]


def _encode_token(position: _Position) -> bytes:
    name, ordinal = position
    return base64.urlsafe_b64encode(f"{ordinal}:{name}".encode())


def _decode_token(token: str) -> _Position:
    try:
        ordinal, name = base64.urlsafe_b64decode(token).decode().split(":", 1)
        return name, max(int(ordinal), 0)
    except ValueError:
        raise ApiError(400, "Invalid value for pageToken.") from None


def _glob_of(query: dict[str, str]) -> re.Pattern[str] | None:
    glob = query.get("matchGlob")
    if not glob:
        return None
    if len(glob.encode()) > _MAX_GLOB_BYTES or query.get("delimiter", "") not in ("", "/"):
        raise ApiError(
            400, f"matchGlob takes at most {_MAX_GLOB_BYTES} bytes, and no delimiter but /."
        )
    return _compile_glob(glob)


def _compile_glob(glob: str) -> re.Pattern[str]:
    pattern = ""
    brace_depth = 0
    tokens, is_atomic = _GLOB_TOKEN.findall(glob), False
    for position, token in enumerate(tokens):
        if token in ("*", "**"):
            # Of like stars with plain text between them, the first need never take more.
            following = next((each for each in tokens[position + 1 :] if each[0] in "*{["), None)
            was_atomic, is_atomic = is_atomic, following == token and not brace_depth
            pattern += ")" * was_atomic + "(?>" * is_atomic + _GLOB_WILDCARDS[token]
        elif token in _GLOB_WILDCARDS:
            pattern += _GLOB_WILDCARDS[token]
        elif token == "{":
            pattern += "(?:"
            brace_depth += 1
        elif token == "}" and brace_depth:
            pattern += ")"
            brace_depth -= 1
        elif token == "," and brace_depth:
            pattern += "|"
        elif token.startswith("[") and len(token) > 1:
            negated = token[1] in "!^"
            members = re.escape(token[2 if negated else 1 : -1]).replace(r"\-", "-")
            pattern += f"[^{members}]" if negated else f"[{members}]"
        else:
            pattern += re.escape(token[-1])
    try:
        return re.compile(pattern, re.DOTALL)
    except re.error:
        raise ApiError(400, f"Invalid value for matchGlob: {glob!r}") from None
