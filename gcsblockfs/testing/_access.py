"""Bearer tokens, their permissions, and the OAuth endpoint that issues them."""

import threading
from collections.abc import Iterable

from gcsblockfs.testing._messages import ApiError, Reply, json_reply, parse_query
from gcsblockfs.testing._routes import Call

ALL_PERMISSIONS = ("get", "list", "create", "delete", "update", "buckets", "folders", "multipart")
_IAM_FAMILY = {"buckets": "buckets", "folders": "folders", "multipart": "multipartUploads"}
_PERMISSION_BY_IAM_FAMILY = {family: permission for permission, family in _IAM_FAMILY.items()}

# Permissions, by the start of the paths on which they hold.
_Grants = dict[str, frozenset[str]]
_EVERYTHING: _Grants = {"": frozenset(ALL_PERMISSIONS)}

# On the object that a call names; `_needs` adds those on its sources and its destination.
_NEEDED_PERMISSIONS: dict[str, tuple[str, ...]] = {
    "read": ("get",),
    "stat": ("get",),
    "list": ("list",),
    "upload": ("create",),
    "start_upload": ("create",),
    "upload_chunk": (),  # the upload URI is its own credential
    "cancel_upload": (),
    "start_multipart": ("create", "multipart"),
    "upload_part": ("create", "multipart"),
    "complete_multipart": ("create", "multipart"),
    "abort_multipart": ("multipart",),
    "compose": ("create",),
    "rewrite": ("get",),
    "move": ("get", "delete"),
    "patch": ("update",),
    "delete": ("delete",),
    "batch": (),  # each call inside is checked
    "get_bucket": ("buckets",),
    "list_buckets": ("buckets",),
    "create_bucket": ("buckets",),
    "delete_bucket": ("buckets",),
    "get_layout": ("list",),
    "test_permissions": (),
    "get_folder": ("folders",),
    "list_folders": ("folders",),
    "create_folder": ("folders",),
    "delete_folder": ("folders",),
    "rename_folder": ("folders",),
    "get_operation": (),
    "token": (),
}
_BY_PREFIX = ("list", "list_folders", "get_layout")
OPERATIONS = frozenset(_NEEDED_PERMISSIONS)

_PROOF_FIELD_BY_GRANT_TYPE = {
    "refresh_token": "refresh_token",
    "urn:ietf:params:oauth:grant-type:jwt-bearer": "assertion",
}


class Access:
    def __init__(self) -> None:
        self.token_lifetime: float = 3600
        self._enforced = False
        self._grants: dict[str | None, _Grants] = {}  # None: anonymous callers
        self._lock = threading.Lock()  # guards _issued_count, and changes to a token's grants
        self._issued_count = 0

    def grant(self, token: str | None, permissions: Iterable[str], prefix: str) -> None:
        granted = frozenset([permissions] if isinstance(permissions, str) else permissions)
        if unknown := granted.difference(ALL_PERMISSIONS):
            raise ValueError(f"unknown permissions {sorted(unknown)}; use {ALL_PERMISSIONS}")
        if prefix and "/" not in prefix:
            prefix += "/"
        with self._lock:
            self._grants[token] = self._grants.get(token, {}) | {prefix: granted}
        self._enforced = True

    def revoke(self, token: str | None) -> None:
        self._grants.pop(token, None)

    def check(self, call: Call) -> None:
        if not self._enforced or call.operation == "token":
            return
        grants = self._grants_of(call)
        for permission, path in _needs(call):
            if not _allows(grants, permission, path):
                iam_name = _IAM_FAMILY.get(permission, f"objects.{permission}")
                lack = f"does not have storage.{iam_name} access to this resource."
                if "authorization" not in call.request.headers:
                    status = 403 if call.api == "xml" else 401
                    raise ApiError(status, f"Anonymous caller {lack}", "required")
                raise ApiError(403, f"The caller {lack}")

    def test_permissions(self, call: Call) -> Reply:
        """Answer with those of the IAM permissions asked about that hold on the whole bucket."""
        grants = self._grants_of(call) if self._enforced else _EVERYTHING
        asked = call.request.query.get("permissions", "").split(",")
        held = [name for name in asked if _allows(grants, _from_iam(name), f"{call.bucket}/")]
        answer = {"kind": "storage#testIamPermissionsResponse"}
        return json_reply({**answer, "permissions": held} if held else {**answer})

    def _grants_of(self, call: Call) -> _Grants:
        authorization = call.request.headers.get("authorization")
        if authorization is None:
            return self._grants.get(None, {})
        scheme, _, token = authorization.partition(" ")
        grants = self._grants.get(token)
        if grants is None or scheme.lower() != "bearer":
            raise ApiError(401, "Invalid Credentials")
        return grants

    def issue_token(self, call: Call) -> Reply:
        """Answer an OAuth grant. Its refresh token or signed assertion is taken on trust."""
        form = parse_query(str(call.request.body, "latin-1"))
        proof_field = _PROOF_FIELD_BY_GRANT_TYPE.get(form.get("grant_type", ""))
        if proof_field is None:
            return json_reply({"error": "unsupported_grant_type"}, 400)
        if not form.get(proof_field):
            return json_reply({"error": "invalid_request"}, 400)
        with self._lock:
            self._issued_count += 1
            token = f"local-token-{self._issued_count}"
        self._grants[token] = _EVERYTHING
        return json_reply(
            {"access_token": token, "expires_in": self.token_lifetime, "token_type": "Bearer"}
        )


def _needs(call: Call) -> list[tuple[str, str]]:
    """Return each permission that a call needs, with the path on which it needs it."""
    name = call.request.query.get("prefix", "") if call.operation in _BY_PREFIX else call.name
    path = f"{call.bucket}/{name}"
    needs = [(permission, path) for permission in _NEEDED_PERMISSIONS[call.operation]]
    if call.destination[0]:
        permission = "folders" if call.operation == "rename_folder" else "create"
        needs.append((permission, "/".join(call.destination)))
    if isinstance(sources := call.resource.get("sourceObjects"), list):
        on_sources = ("get", "delete") if call.resource.get("deleteSourceObjects") else ("get",)
        names = [source.get("name") for source in sources if isinstance(source, dict)]
        needs += [(needed, f"{call.bucket}/{name}") for name in names for needed in on_sources]
    return needs


def _allows(grants: _Grants, permission: str, path: str) -> bool:
    return any(permission in held and path.startswith(prefix) for prefix, held in grants.items())


def _from_iam(name: str) -> str:
    match name.split("."):
        case ["storage", "objects", verb]:
            return verb
        case ["storage", family, _] if family in _PERMISSION_BY_IAM_FAMILY:
            return _PERMISSION_BY_IAM_FAMILY[family]
    raise ApiError(400, f"{name!r} is not a valid Cloud Storage permission.")
