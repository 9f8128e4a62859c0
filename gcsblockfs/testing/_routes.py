"""Works out which operation a request asks for, and on which object."""

from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

from gcsblockfs.testing._messages import NO_BYTES, ApiError, Reply, Request, parse_json_object
from gcsblockfs.testing._multipart import split_parts

_OBJECT_OPERATIONS = {"GET": "stat", "PATCH": "patch", "DELETE": "delete"}
_JSON_ROOTS = ("download", "storage", "upload", "batch")
_PARAMETER_BY_XML_HEADER = {
    "x-goog-if-generation-match": "ifGenerationMatch",
    "x-goog-if-metageneration-match": "ifMetagenerationMatch",
}
_WITH_JSON_BODY = {"start_upload", "compose", "rewrite", "patch", "create_bucket", "create_folder"}
_FOLDER_OPERATIONS = (
    "get_folder",
    "list_folders",
    "create_folder",
    "delete_folder",
    "rename_folder",
)
_MULTIPART_OPERATIONS = {
    "PUT": "upload_part",
    "POST": "complete_multipart",
    "DELETE": "abort_multipart",
}
_FEATURE_BY_OPERATION = {
    **dict.fromkeys(("start_multipart", *_MULTIPART_OPERATIONS.values()), "multipart"),
    **{operation: operation for operation in ("batch", "move", "test_permissions")},
    **dict.fromkeys((*_FOLDER_OPERATIONS, "get_operation", "get_layout"), "folders"),
}


@dataclass(slots=True)
class Call:
    request: Request
    operation: str = "unknown"
    api: str = "json"
    bucket: str = ""
    name: str = ""
    destination: tuple[str, str] = ("", "")  # bucket and name, for a rewrite or a move
    is_copy_to: bool = False  # the form of rewrite that takes one request
    resource: dict[str, Any] = field(default_factory=dict)  # the JSON part of the body
    data: memoryview = NO_BYTES  # the object data in the body
    # Kept and not raised, so that a malformed request is logged like any other.
    error: ApiError | None = None

    def refusal(self, error: ApiError) -> Reply:
        if self.api == "xml":
            return error.xml_reply()
        is_text = self.operation == "read" and error.status == 404
        return error.text_reply() if is_text else error.reply()

    def version_query(self) -> dict[str, str]:
        """Return the generation and preconditions asked for, in the JSON API's words."""
        query, headers = self.request.query, self.request.headers
        if self.api == "json":
            return query
        asked = {
            key: headers[name] for name, key in _PARAMETER_BY_XML_HEADER.items() if name in headers
        }
        return asked | ({"generation": query["generation"]} if "generation" in query else {})


def route(request: Request, without: frozenset[str] = frozenset()) -> Call:
    call = Call(request)
    try:
        _identify(call, without)
        _read_body(call, without)
    except ApiError as error:
        call.error = error
    return call


def _identify(call: Call, without: frozenset[str]) -> None:
    method = call.request.method
    try:
        segments = [unquote(part, errors="strict") for part in call.request.path[1:].split("/")]
    except UnicodeDecodeError:
        raise ApiError(400, "The path is not valid UTF-8.") from None
    match segments:
        case ["download", "storage", "v1", "b", *rest] | ["storage", "v1", "b", *rest]:
            _identify_under_buckets(call, rest)
        case ["upload", "storage", "v1", "b", bucket, "o"]:
            call.bucket, call.name = bucket, call.request.query.get("name", "")
            _identify_upload(call)
        case ["batch", "storage", "v1"] if method == "POST":
            call.operation = "batch"
        case ["token"] if method == "POST":
            call.operation = "token"
        case [bucket, *rest] if bucket and bucket not in _JSON_ROOTS and "xml" not in without:
            call.api, call.bucket, call.name = "xml", bucket, "/".join(rest)
            _identify_xml(call)
    if call.operation == "unknown" or _FEATURE_BY_OPERATION.get(call.operation) in without:
        raise ApiError(404, f"No such route: {method} {call.request.path}")


def _identify_under_buckets(call: Call, segments: list[str]) -> None:
    method = call.request.method
    call.bucket = segments[0] if segments else ""
    match method, segments:
        case "GET", [_, "o", name] if name and call.request.query.get("alt") == "media":
            call.operation, call.name = "read", name
        case _, [_, "o", name] if name and method in _OBJECT_OPERATIONS:
            call.operation, call.name = _OBJECT_OPERATIONS[method], name
        case "GET", [_, "o"] | [_, "o", ""]:
            call.operation = "list"
        case "POST", [_, "o", name, "compose"]:
            call.operation, call.name = "compose", name
        case "POST", [_, "o", name, "rewriteTo" | "copyTo" as verb, "b", to_bucket, "o", to_name]:
            call.operation, call.name, call.destination = "rewrite", name, (to_bucket, to_name)
            call.is_copy_to = verb == "copyTo"
        case "POST", [bucket, "o", name, "moveTo", "o", to_name]:
            call.operation, call.name, call.destination = "move", name, (bucket, to_name)
        case "GET", [_, "folders"] | [_, "folders", ""]:
            call.operation = "list_folders"
        case "POST", [_, "folders"] | [_, "folders", ""]:
            call.operation = "create_folder"
        case "GET" | "DELETE", [_, "folders", name]:
            call.operation, call.name = f"{method.lower()}_folder", _as_folder(name)
        case "POST", [bucket, "folders", name, "renameTo", "folders", to_name]:
            call.operation, call.name = "rename_folder", _as_folder(name)
            call.destination = bucket, _as_folder(to_name)
        case "GET", [_, "operations", name]:
            call.operation, call.name = "get_operation", name
        case "GET", [_, "storageLayout"]:
            call.operation = "get_layout"
        case "GET", [_, "iam", "testPermissions"]:
            call.operation = "test_permissions"
        case "GET", [] | [""]:
            call.operation = "list_buckets"
        case "POST", [] | [""]:
            call.operation = "create_bucket"
        case "GET", [_] | [_, ""]:
            call.operation = "get_bucket"
        case "DELETE", [_] | [_, ""]:
            call.operation = "delete_bucket"


def _as_folder(name: str) -> str:
    return name.removesuffix("/") + "/"


def _identify_xml(call: Call) -> None:
    method, query = call.request.method, call.request.query
    if not call.name:
        return
    if "uploadId" in query:
        call.operation = _MULTIPART_OPERATIONS.get(method, "unknown")
    elif "uploads" in query and method == "POST":
        call.operation = "start_multipart"
    else:
        call.operation = {"GET": "read", "HEAD": "stat"}.get(method, "unknown")


def _identify_upload(call: Call) -> None:
    method, query = call.request.method, call.request.query
    if "upload_id" in query:
        if method == "DELETE":
            call.operation = "cancel_upload"
        elif method in ("PUT", "POST"):
            call.operation = "upload_chunk"
    elif method == "POST":
        call.operation = "start_upload" if query.get("uploadType") == "resumable" else "upload"


def _read_body(call: Call, without: frozenset[str]) -> None:
    request = call.request
    if call.operation in _WITH_JSON_BODY:
        call.resource = parse_json_object(request.body)
    if call.operation == "upload":
        _read_upload_body(call)
    elif call.operation in ("upload_chunk", "upload_part"):
        call.data = request.body
    elif call.operation == "start_upload":
        _complete_upload_resource(call, request.headers.get("x-upload-content-type"))
    elif call.operation == "create_folder":
        call.name = _as_folder(str(call.resource.get("name") or ""))
    elif call.operation == "compose" and "delete_source_objects" in without:
        call.resource.pop("deleteSourceObjects", None)
    elif call.operation == "create_bucket":
        call.bucket = str(call.resource.get("name") or "")


def _read_upload_body(call: Call) -> None:
    request = call.request
    upload_type = request.query.get("uploadType", "media")
    if upload_type == "media":
        headers, call.data = request.headers, request.body
    elif upload_type == "multipart":
        parts = split_parts(request)
        if len(parts) != 2:
            raise ApiError(400, "A multipart upload has two parts: the metadata and the data.")
        call.resource = parse_json_object(parts[0].body)
        headers, call.data = parts[1]
    else:
        raise ApiError(400, f"Invalid value for uploadType: {upload_type!r}")
    _complete_upload_resource(call, headers.get("content-type"))


def _complete_upload_resource(call: Call, content_type: str | None) -> None:
    call.name = call.name or str(call.resource.get("name") or "")
    if content_type and not call.resource.get("contentType"):
        call.resource["contentType"] = content_type
    if encoding := call.request.query.get("contentEncoding"):
        call.resource["contentEncoding"] = encoding
    if key_name := call.request.query.get("kmsKeyName"):
        call.resource["kmsKeyName"] = key_name
