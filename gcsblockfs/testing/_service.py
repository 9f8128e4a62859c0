"""The life of a request: log, latency, fault, permissions, operation, delivery.

No lock is held from one of these steps to the next, so a hook may use the whole server.
"""

import json
from dataclasses import replace

from gcsblockfs.testing import _buckets, _edits, _folders, _reads
from gcsblockfs.testing._access import Access
from gcsblockfs.testing._batch import run_batch
from gcsblockfs.testing._clock import Clock, http_date
from gcsblockfs.testing._connection import Connection, Disconnected
from gcsblockfs.testing._control import CONTROL_PREFIX, Control
from gcsblockfs.testing._delivery import Delivery
from gcsblockfs.testing._faults import NO_FAULT, Fault, FaultPlan, with_one_byte_flipped
from gcsblockfs.testing._fields import parse_selection, select
from gcsblockfs.testing._listing import list_objects
from gcsblockfs.testing._log import TrafficLog
from gcsblockfs.testing._messages import ApiError, Reply, Request, json_reply
from gcsblockfs.testing._network import Network, Pacer
from gcsblockfs.testing._parts import MultipartUploads
from gcsblockfs.testing._public_cache import PublicCache
from gcsblockfs.testing._replays import Replays
from gcsblockfs.testing._resources import ORIGIN
from gcsblockfs.testing._routes import Call, route
from gcsblockfs.testing._store import Store
from gcsblockfs.testing._uploads import Uploads

_FAULTLESS_HANDLERS = {
    "compose": _edits.compose,
    "move": _edits.move,
    "patch": _edits.patch,
    "delete": _edits.delete,
    "get_bucket": _buckets.get_bucket,
    "create_bucket": _buckets.create_bucket,
    "delete_bucket": _buckets.delete_bucket,
    "get_layout": _buckets.get_layout,
    "get_folder": _folders.get_folder,
    "create_folder": _folders.create_folder,
    "delete_folder": _folders.delete_folder,
}
# These cost this server time that GCS would not take, so their work runs during the latency.
_LABORIOUS = ("list", "upload", "upload_chunk", "upload_part", "complete_multipart", "compose")


class Service:
    def __init__(self, network: Network, clock: Clock, page_size: int, scheme: str) -> None:
        self.network = network
        self.page_size = page_size
        self.without: frozenset[str] = frozenset()
        self.store = Store(clock)
        self.uploads = Uploads(self.store)
        self.multipart = MultipartUploads(self.store)
        self.access = Access()
        self.faults = FaultPlan()
        self.log = TrafficLog()
        self._control = Control(self.store, network, self.faults, self.log)
        self._replays = Replays(clock)
        self._public_cache = PublicCache(clock)
        self._scheme = scheme

    def serve(self, connection: Connection) -> None:
        """Answer requests until either side ends the connection."""
        # Counted from now, so that a connection opened ahead of its use has paid already.
        usable_at = self.network.now() + self.network.connect_latency
        while True:
            try:
                request = connection.read_head()
                is_control = request.path.startswith(CONTROL_PREFIX)
                if is_control:
                    connection.read_body(request, None)
                else:
                    self.network.sleep(usable_at - self.network.now())
                    self._read_body(connection, request)
            except ApiError as error:  # where the next request starts is now unknown
                _send_unshaped(connection, error.reply())
                return
            if is_control:
                _send_unshaped(connection, self._control.answer(request))
            else:
                self._serve_request(connection, request)
            if request.headers.get("connection", "").lower() == "close" or (
                is_control and request.method == "HEAD"
            ):
                return
            del request  # an idle connection should not keep the last upload in memory

    def _read_body(self, connection: Connection, request: Request) -> None:
        pacer = Pacer(self.network, self.network.up)
        try:
            connection.read_body(request, pacer)
        except Disconnected:
            if request.method == "PUT" or request.path.startswith("/upload/"):
                self.log.count_received(pacer.byte_count)
            raise

    def _serve_request(self, connection: Connection, request: Request) -> None:
        call = route(request, self.without)
        fault = self._take_fault(call)
        entry = self.log.record(call)
        reply_at = self.network.now() + self.network.latency
        if fault is not NO_FAULT or call.operation not in _LABORIOUS:
            self.network.sleep(self.network.latency)
        if fault.kind == "reset":
            connection.reset_on_close()
            raise Disconnected
        if fault.kind == "delay":
            fault.released.wait(fault.params["seconds"])
        elif fault.kind == "call":
            fault.params["hook"](entry)
        elif fault.kind == "corrupt" and call.data:
            call.data, fault = with_one_byte_flipped(call.data), NO_FAULT
        # Taken first: whatever is written after the object was chosen is no older than this.
        date = http_date(self.store.clock.now())
        reply = self._answer(call, fault)
        if fault.kind == "headers":
            reply = _with_headers(reply, fault.params["headers"])
            date = "" if "date" in map(str.lower, fault.params["headers"]) else date
        if request.method == "HEAD":
            reply = replace(reply, is_head_only=True)
        self.network.sleep(reply_at - self.network.now())
        entry.status = reply.status
        Delivery(connection, reply, self.network, self.log, date).run(fault)

    def _answer_inside_batch(self, call: Call) -> Reply:
        fault = self._take_fault(call, only_kind="status")
        entry = self.log.record(call, inside_batch=True)
        reply = self._answer(call, fault)
        entry.status = reply.status
        return reply

    def _take_fault(self, call: Call, only_kind: str | None = None) -> Fault:
        fault = self.faults.take(call, only_kind=only_kind)
        if fault is not NO_FAULT:
            self.log.count_fault()
        return fault

    def _answer(self, call: Call, fault: Fault) -> Reply:
        if fault.kind == "status":
            return call.refusal(ApiError(fault.params.get("status", 503)))
        if fault.kind == "redirect":
            return Reply(307, {"Location": fault.params["location"]})
        if call.error:
            return call.refusal(call.error)
        try:
            self.access.check(call)
            _buckets.check_billing(self.store, call)
            selection = parse_selection(call.request.query.get("fields", ""))
            _buckets.check_supported(self.store, call)
            if "idempotency_tokens" in self.without:
                reply = self._perform(call, fault)
            else:
                reply = self._replays.once(call, lambda: self._perform(call, fault))
        except ApiError as error:
            return call.refusal(error)
        is_json = not reply.is_object_data and "json" in reply.headers.get("Content-Type", "")
        if is_json and isinstance(reply.body, memoryview):
            origin = f"{self._scheme}://{call.request.headers.get('host', '127.0.0.1')}"
            body = bytes(reply.body).replace(ORIGIN.encode(), json.dumps(origin)[1:-1].encode())
            reply = replace(reply, body=memoryview(body))
        # A listing selects as it goes, which is cheaper.
        if selection and is_json and reply.status == 200 and call.operation != "list":
            return json_reply(select(json.loads(bytes(reply.whole_body())), selection))
        return reply

    def _perform(self, call: Call, fault: Fault) -> Reply:
        match call.operation:
            case "read":
                return _reads.read(self.store, self._public_cache, call, fault)
            case "stat":
                return _reads.stat(self.store, call, fault)
            case "list":
                return list_objects(self.store, call, fault, self.page_size)
            case "upload":
                return self.uploads.upload(call)
            case "start_upload":
                return self.uploads.start(call, self._scheme)
            case "upload_chunk":
                return self.uploads.add_chunk(call, fault)
            case "cancel_upload":
                return self.uploads.cancel(call)
            case "start_multipart":
                return self.multipart.start(call)
            case "upload_part":
                return self.multipart.add_part(call)
            case "complete_multipart":
                return self.multipart.complete(call)
            case "abort_multipart":
                return self.multipart.abort(call)
            case "rewrite":
                return _edits.rewrite(self.store, call, fault)
            case "list_folders":
                return _folders.list_folders(self.store, call, self.page_size)
            case "rename_folder":
                return _folders.rename_folder(self.store, call, fault)
            case "get_operation":
                return _folders.get_operation(self.store, call, fault)
            case "test_permissions":
                self.store.bucket(call.bucket)
                return self.access.test_permissions(call)
            case "batch":
                return run_batch(call.request, self._answer_inside_batch)
            case "list_buckets":
                return _buckets.list_buckets(self.store, call, self.page_size)
            case "token":
                return self.access.issue_token(call)
            case operation:
                return _FAULTLESS_HANDLERS[operation](self.store, call)


def _with_headers(reply: Reply, changes: dict[str, str | None]) -> Reply:
    changed = {name.lower() for name in changes}
    kept = {name: text for name, text in reply.headers.items() if name.lower() not in changed}
    return replace(reply, headers=kept | {k: v for k, v in changes.items() if v is not None})


def _send_unshaped(connection: Connection, reply: Reply) -> None:
    connection.send(reply.head() + reply.whole_body())
