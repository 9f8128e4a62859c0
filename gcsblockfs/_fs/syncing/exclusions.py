"""Which names the patterns of `exclude` cover."""

from __future__ import annotations

from collections.abc import Iterable

from gcsblockfs._base.status import invalid
from gcsblockfs._namespace.paths import glob_regex


class Exclusions:
    """Patterns as in `.gitignore`: one with no slash before its end matches at any depth."""

    def __init__(self, patterns: str | Iterable[str] | None = ()) -> None:
        self._patterns = [patterns] if isinstance(patterns, str) else list(patterns or ())
        self._rules = []
        for pattern in self._patterns:
            text = pattern.removeprefix("./").strip("/") if isinstance(pattern, str) else ""
            if not text or "://" in text:
                raise invalid(f"exclude={pattern!r}: expected a pattern such as '*.tmp' or 'a/b'")
            self._rules.append((glob_regex(text), "/" in pattern.rstrip("/"), pattern[-1] == "/"))

    def __bool__(self) -> bool:
        return bool(self._rules)

    def refuse_full_paths(self, root: str) -> None:
        """Raise for a pattern that is a full local path under `root`, as it would match nothing."""
        for pattern in self._patterns:
            if root != "/" and pattern.startswith(root):
                hint = f"write {pattern.removeprefix(root[:-1])!r}"
                raise invalid(f"exclude={pattern!r}: patterns start at the copied folder; {hint}")

    def cover(self, path: str, root: str, is_folder: bool = False) -> bool:
        """Whether `path`, or a folder that it lies in below the prefix `root`, is excluded."""
        if not self._rules or not (relative := path.removeprefix(root).strip("/")):
            return False
        parts, is_folder = relative.split("/"), is_folder or path.endswith("/")
        return path.startswith(root) and any(
            regex.match("/".join(parts[:depth]) if is_anchored else parts[depth - 1])
            for regex, is_anchored, needs_folder in self._rules
            for depth in range(1, len(parts) + (is_folder or not needs_folder))
        )
