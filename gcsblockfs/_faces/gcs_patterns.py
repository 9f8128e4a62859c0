"""`GCSBlockFileSystem`, patterns: which names a glob or a recursive call means."""

from __future__ import annotations

from typing import Any

from gcsblockfs._faces.gcs_listing import GCSListing
from gcsblockfs._faces.options import refuse_unknown
from gcsblockfs._namespace.paths import Path, Paths, as_given, literal_start
from gcsblockfs._namespace.patterns import Expander, glob, kinds
from gcsblockfs._namespace.transfers import Expansion, as_text


class GCSPatterns(GCSListing):
    def glob(
        self,
        path: Path,
        maxdepth: int | None = None,
        detail: bool = False,
        *,
        withdirs: bool = True,
        refresh: bool = False,
        **kwargs: Any,
    ) -> Any:
        """The sorted matches of a pattern; with `detail`, a dict of their `info`."""
        pattern = as_given(self._strip_protocol(path))
        self._asked(literal_start(pattern), refresh, kwargs)
        return glob(self._ns, pattern, maxdepth, withdirs, detail)

    def expand_path(
        self,
        path: Paths,
        recursive: bool = False,
        maxdepth: int | None = None,
        *,
        assume_literal: bool = False,
        **kwargs: Any,
    ) -> list[str]:
        """The names that paths and patterns mean, with all under them if `recursive`."""
        refuse_unknown("expand_path", kwargs)
        expander = Expander(self._ns, recursive, maxdepth, is_literal=assume_literal)
        return sorted(expander.expand(as_text(path, self._strip_protocol)))

    def _expand(self, path: Paths, recursive: bool, maxdepth: int | None) -> Expansion:
        expander = Expander(self._ns, recursive, maxdepth)
        return kinds(expander.expand(as_text(path, self._strip_protocol)))
