"""Every case, by group. A case imports its libraries itself, so others run without them."""

import importlib

_GROUPS = (
    "everyday",
    "one_object",
    "jobs",
    "patterns",
    "many_objects",
    "writes",
    "host",
    "memory",
    "wire",
)
CASES = []
#: Why groups are left out, if they are. The bare cache's cases need no library.
LACKING = ""
for _group in (*_GROUPS, "cache"):
    try:
        CASES += importlib.import_module(f"cases.{_group}").CASES
    except ModuleNotFoundError as error:
        LACKING = f"the other cases need {error.name} and more: pip install -e '.[dev]'"
