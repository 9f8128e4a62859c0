"""Which faults exist, and which request gets which."""

import random
import threading
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gcsblockfs.testing._access import OPERATIONS
from gcsblockfs.testing._routes import Call

_READ = frozenset({"read"})


class _Kind(NamedTuple):
    # A fault waits for a request that it can act on, even if no operation is named.
    operations: frozenset[str] = OPERATIONS
    optional: tuple[str, ...] = ()
    required: tuple[str, ...] = ()


_KINDS = {
    "status": _Kind(optional=("status",)),
    "reset": _Kind(),
    "lose_reply": _Kind(),
    "cut": _Kind(optional=("after",)),
    "stall": _Kind(optional=("after",)),
    "delay": _Kind(required=("seconds",)),
    "drip": _Kind(optional=("pieces", "seconds")),
    "ignore_range": _Kind(_READ),
    "wrong_range": _Kind(_READ, optional=("shift",)),
    "short_range": _Kind(_READ),
    "wrong_length": _Kind(_READ),
    "ignore_generation": _Kind(_READ | {"stat"}),
    "corrupt": _Kind(),
    "partial_chunk": _Kind(frozenset({"upload_chunk"}), optional=("keep",)),
    "lose_upload": _Kind(frozenset({"upload_chunk"}), optional=("status",)),
    "slow_rewrite": _Kind(frozenset({"rewrite"}), required=("rate",)),
    "failed_operation": _Kind(frozenset({"rename_folder"})),
    "unfinished_operation": _Kind(frozenset({"get_operation"})),
    "empty_page": _Kind(frozenset({"list"})),
    "redirect": _Kind(required=("location",)),
    "headers": _Kind(required=("headers",)),
    "call": _Kind(required=("hook",)),
}


def _is_valid_parameter(name: str, value: Any) -> bool:
    match name:
        case "status":
            return isinstance(value, int) and 200 <= value <= 599
        case "after" | "keep":
            return value is None or (isinstance(value, int) and value >= 0)
        case "seconds":
            return isinstance(value, int | float) and value >= 0
        case "rate":
            return isinstance(value, int | float) and value > 0
        case "pieces":
            return isinstance(value, int) and value >= 1
        case "shift":
            return isinstance(value, int)
        case "location":
            return isinstance(value, str)
        case "headers":
            return isinstance(value, dict) and all(
                isinstance(v, str | None) for v in value.values()
            )
        case _:
            return callable(value)


@dataclass(frozen=True)
class Fault:
    """What to do to one request."""

    kind: str
    params: dict[str, Any] = field(default_factory=dict)
    released: threading.Event = field(default_factory=threading.Event)


NO_FAULT = Fault("none")


@dataclass(eq=False)
class _Rule:
    fault: Fault
    operations: frozenset[str]
    name: str | None
    times_left: int | None
    skips_left: int
    probability: float

    def matches(self, call: Call) -> bool:
        if call.operation not in self.operations or self.name not in (None, call.name):
            return False
        damages_data = self.fault.kind in ("corrupt", "partial_chunk")
        return not (damages_data and call.operation == "upload_chunk" and not call.data)


class FaultPlan:
    def __init__(self) -> None:
        self._lock = threading.Lock()  # guards all fields and the rules' counts
        self._rules: list[_Rule] = []
        self._random = random.Random(0)
        # Shared by all faults added since the last `clear`, so that it reaches spent rules too.
        self._released = threading.Event()

    def add(
        self,
        kind: str,
        /,
        *,
        operation: str | None = None,
        name: str | None = None,
        times: int | None = 1,
        skip: int = 0,
        probability: float = 1.0,
        **params: Any,
    ) -> None:
        _check_fault(kind, operation, params)
        if (times is not None and times < 0) or skip < 0 or not 0 <= probability <= 1:
            raise ValueError("times and skip must not be negative, and probability is from 0 to 1")
        if times == 0:
            return
        operations = frozenset({operation}) if operation else _KINDS[kind].operations
        with self._lock:
            fault = Fault(kind, params, self._released)
            self._rules.append(_Rule(fault, operations, name, times, skip, probability))

    def take(self, call: Call, *, only_kind: str | None = None) -> Fault:
        """Return the first fault that fires on this call, and spend one of its times."""
        with self._lock:
            for rule in self._rules:
                if only_kind not in (None, rule.fault.kind) or not rule.matches(call):
                    continue
                if rule.skips_left:
                    rule.skips_left -= 1
                elif self._random.random() < rule.probability:
                    if rule.times_left == 1:
                        self._rules.remove(rule)
                    elif rule.times_left:
                        rule.times_left -= 1
                    return rule.fault
        return NO_FAULT

    def clear(self) -> None:
        with self._lock:
            self._rules.clear()
            self._released.set()
            self._released = threading.Event()


def _check_fault(kind: str, operation: str | None, params: dict[str, Any]) -> None:
    if kind not in _KINDS:
        raise ValueError(f"unknown fault {kind!r}; the kinds are {', '.join(_KINDS)}")
    operations, optional, required = _KINDS[kind]
    if operation is not None and operation not in operations:
        raise ValueError(
            f"fault {kind!r} cannot act on {operation!r}, only on {', '.join(sorted(operations))}"
        )
    for name in required:
        if name not in params:
            raise ValueError(f"fault {kind!r} needs the parameter {name!r}")
    for name, value in params.items():
        if name not in optional + required:
            raise ValueError(f"fault {kind!r} has no parameter {name!r}")
        if not _is_valid_parameter(name, value):
            raise ValueError(f"invalid {name} for fault {kind!r}: {value!r}")


def with_one_byte_flipped(data: memoryview) -> memoryview:
    damaged = bytearray(data)
    if damaged:
        damaged[len(damaged) // 2] ^= 0xFF
    return memoryview(damaged)
