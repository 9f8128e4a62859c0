"""Bearer tokens, their permissions, and the OAuth endpoint that issues them."""

import threading
from collections.abc import Iterable

from gcsblockfs.testing._messages import ApiError, Reply, json_reply, parse_query
from gcsblockfs.testing._routes import Call

ALL_PERMISSIONS = ("get", "list", "create", "delete", "update", "buckets")

_NEEDED_PERMISSIONS: dict[str, tuple[str, ...]] = {
    "read": ("get",),
    "stat": ("get",),
    "list": ("list",),
    "upload": ("create",),
    "start_upload": ("create",),
    "upload_chunk": (),  # the upload URI is its own credential
    "cancel_upload": (),
    "compose": ("get", "create"),
    "rewrite": ("get", "create"),
    "move": ("get", "create", "delete"),
    "patch": ("update",),
    "delete": ("delete",),
    "batch": (),  # each call inside is checked
    "get_bucket": ("buckets",),
    "list_buckets": ("buckets",),
    "create_bucket": ("buckets",),
    "delete_bucket": ("buckets",),
    "token": (),
}
OPERATIONS = frozenset(_NEEDED_PERMISSIONS)

_PROOF_FIELD_BY_GRANT_TYPE = {
    "refresh_token": "refresh_token",
    "urn:ietf:params:oauth:grant-type:jwt-bearer": "assertion",
}


class Access:
    def __init__(self) -> None:
        self.token_lifetime: float = 3600
        self._enforced = False
        self._permissions: dict[str | None, frozenset[str]] = {}  # None: anonymous callers
        self._lock = threading.Lock()  # guards _issued_count
        self._issued_count = 0

    def grant(self, token: str | None, permissions: Iterable[str]) -> None:
        granted = frozenset([permissions] if isinstance(permissions, str) else permissions)
        if unknown := granted.difference(ALL_PERMISSIONS):
            raise ValueError(f"unknown permissions {sorted(unknown)}; use {ALL_PERMISSIONS}")
        self._permissions[token] = granted
        self._enforced = True

    def revoke(self, token: str | None) -> None:
        self._permissions.pop(token, None)

    def check(self, call: Call) -> None:
        if not self._enforced or call.operation == "token":
            return
        authorization = call.request.headers.get("authorization")
        if authorization is None:
            granted = self._permissions.get(None, frozenset())
        else:
            scheme, _, token = authorization.partition(" ")
            known = self._permissions.get(token)
            if known is None or scheme.lower() != "bearer":
                raise ApiError(401, "Invalid Credentials")
            granted = known
        for permission in _NEEDED_PERMISSIONS[call.operation]:
            if permission not in granted:
                iam_name = "buckets" if permission == "buckets" else f"objects.{permission}"
                lack = f"does not have storage.{iam_name} access to this resource."
                if authorization is None:
                    raise ApiError(
                        403 if call.api == "xml" else 401, f"Anonymous caller {lack}", "required"
                    )
                raise ApiError(403, f"The caller {lack}")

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
        self._permissions[token] = frozenset(ALL_PERMISSIONS)
        return json_reply(
            {"access_token": token, "expires_in": self.token_lifetime, "token_type": "Bearer"}
        )
