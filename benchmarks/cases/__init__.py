"""Every case, by group. A case imports its libraries itself, so others run without them."""

from cases import cache, host, jobs, memory, patterns, writes

CASES = [case for group in (cache, patterns, jobs, writes, memory, host) for case in group.CASES]
