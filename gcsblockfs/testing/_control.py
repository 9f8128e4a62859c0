"""The routes through which another process steers the server."""

from typing import Any
from urllib.parse import unquote

from gcsblockfs.testing._faults import FaultPlan
from gcsblockfs.testing._log import TrafficLog
from gcsblockfs.testing._messages import ApiError, Reply, Request, json_reply, parse_json_object
from gcsblockfs.testing._network import SETTINGS, Network
from gcsblockfs.testing._store import Store

CONTROL_PREFIX = "/_local/"


class Control:
    def __init__(self, store: Store, network: Network, faults: FaultPlan, log: TrafficLog) -> None:
        self._store = store
        self._network = network
        self._faults = faults
        self._log = log

    def answer(self, request: Request) -> Reply:
        try:
            return json_reply(self._perform(request))
        except ApiError as error:
            return error.reply()
        except (TypeError, ValueError) as error:
            return ApiError(400, str(error)).reply()

    def _perform(self, request: Request) -> dict[str, Any]:
        match request.method, request.path.removeprefix(CONTROL_PREFIX).split("/", 2):
            case "GET", ["counters"]:
                return {
                    "requests": self._log.request_count,
                    "bytes_sent": self._log.bytes_sent,
                    "bytes_received": self._log.bytes_received,
                    "faults_injected": self._log.faults_injected,
                }
            case "POST", ["reset_counters"]:
                self._log.reset()
            case "POST", ["network"]:
                self._shape_network(parse_json_object(request.body))
            case "POST", ["advance"]:
                self._store.clock.offset += float(
                    parse_json_object(request.body).get("seconds", "")
                )
            case "POST", ["inject"]:
                arguments = parse_json_object(request.body)
                self._faults.add(arguments.pop("kind", ""), **arguments)
            case "POST", ["clear_faults"]:
                self._faults.clear()
            case "PUT", ["objects", bucket, name]:
                return {"generation": self._put(unquote(bucket), unquote(name), request)}
            case "POST", ["objects", bucket] | ["objects", bucket, ""]:
                self._put_many(unquote(bucket), parse_json_object(request.body))
            case "DELETE", ["objects", bucket] | ["objects", bucket, ""]:
                with self._store.lock:
                    self._store.ensure_bucket(unquote(bucket)).clear_locked()
            case "DELETE", ["objects", bucket, name]:
                self._store.delete(unquote(bucket), unquote(name), {})
            case _:
                raise ApiError(404, f"No such route: {request.method} {request.path}")
        return {}

    def _shape_network(self, settings: dict[str, Any]) -> None:
        if unknown := settings.keys() - SETTINGS:
            raise ValueError(f"unknown network settings: {sorted(unknown)}")
        values = {name: float(value or 0) for name, value in settings.items()}
        for name, value in values.items():
            setattr(self._network, name, (value or None) if name.endswith("_rate") else value)

    def _put_many(self, bucket: str, order: dict[str, Any]) -> None:
        names = order.get("names")
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise ValueError("names must be a list of object names")
        self._store.put(bucket, names, bytes(int(order.get("size", 0))), {}, order.get("age"))

    def _put(self, bucket: str, name: str, request: Request) -> int:
        fields: dict[str, Any] = dict(request.query)
        if "metadata" in fields:
            fields["metadata"] = parse_json_object(memoryview(fields["metadata"].encode()))
        age = float(fields.pop("age")) if "age" in fields else None
        return self._store.put(bucket, [name], bytes(request.body), fields, age)[0]
