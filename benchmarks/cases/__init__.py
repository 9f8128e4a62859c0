"""Every case, by group. A case imports its libraries itself, so others run without them."""

from cases import (
    cache,
    everyday,
    host,
    jobs,
    many_objects,
    memory,
    one_object,
    patterns,
    wire,
    writes,
)

_GROUPS = everyday, one_object, jobs, patterns, many_objects, writes, host, memory, wire, cache
CASES = [case for group in _GROUPS for case in group.CASES]
