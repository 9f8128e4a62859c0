"""The assumptions that reads and listings alone can try."""

from __future__ import annotations

import re
from functools import partial
from typing import Any

from gcsblockfs._base.forking import nonce
from gcsblockfs._cli.check.probe import (
    DENIED,
    Answer,
    Broken,
    Probe,
    Resource,
    Skipped,
    crc32c_of,
    require,
)
from gcsblockfs._cli.check.site import Assumptions, Site
from gcsblockfs._http.wire import parse_http_date

ASSUMPTIONS = Assumptions()
_assume = ASSUMPTIONS.add


def _read(site: Site, item: Resource, span: str | None = None, **options: Any) -> Answer:
    return site.probe.read(item["name"], span, generation=item["generation"], **options)


def _require_span(answer: Answer, start: int, end: int, item: Resource) -> None:
    expected = f"bytes {start}-{end - 1}/{item['size']}"
    require(
        answer.expect(206).headers.get("content-range") == expected, "the Content-Range is wrong"
    )
    require(len(answer.data) == end - start, f"{len(answer.data)} bytes came, not {end - start}")


def _total(answer: Answer) -> int:
    if not (match := re.fullmatch(r"bytes \S+/([0-9]+)", answer.headers.get("content-range", ""))):
        raise Broken("the Content-Range gives no size")
    return int(match[1])


def _names(page: Resource) -> list[str]:
    return [item["name"] for item in page.get("items", [])]


def _first_names(probe: Probe, prefix: str, count: int, **query: Any) -> list[str]:
    """The first names of a listing, whose pages may be short or empty."""
    names: list[str] = []
    token = None
    for _ in range(count + 10):
        page = probe.list(prefix, pageToken=token, **query).json()
        names += _names(page)
        if len(names) >= count or not (token := page.get("nextPageToken")):
            return names[:count]
    raise Skipped("the listing's pages are empty")


def _three_names(site: Site) -> tuple[str, list[str]]:
    prefix = site.scratch.prefix if site.scratch else site.folder
    if len(names := _first_names(site.probe, prefix, 3)) < 3:
        raise Skipped("found fewer than three objects")
    return prefix, names


def _require_listed(site: Site, holds: bool, names: list[str], otherwise: str) -> None:
    if not holds and _three_names(site)[1] != names:
        raise Skipped("the folder changed meanwhile")
    require(holds, otherwise)


@_assume("A suffix longer than the object gives all of it", is_confirmed=False)
def long_suffix(site: Site) -> None:
    item = site.sample("small")
    answer = _read(site, item, f"-{int(item['size']) + 100}").expect(200, 206)
    require(
        len(answer.data) == int(item["size"]), f"{len(answer.data)} of {item['size']} bytes came"
    )


@_assume("A range of an empty object gives no bytes", is_confirmed=False)
def empty_object(site: Site) -> str:
    item = site.sample("empty")
    answers = [_read(site, item, span).expect(200, 206, 416) for span in ("0-9", "-9")]
    require(all(each.status == 416 or not each.data for each in answers), "bytes came")
    return f"HTTP {answers[0].status}; for a suffix, {answers[1].status}"


@_assume("A range past the end gives 416, and no false size", is_confirmed=False)
def past_the_end(site: Site) -> str:
    item = site.sample("plain")
    answer = _read(site, item, f"{item['size']}-").expect(416)
    if "content-range" not in answer.headers:
        return "it tells no size"
    require(_total(answer) == int(item["size"]), "the size is wrong")
    return "it tells the size"


@_assume("Headers tell an inflated reply from the stored bytes", is_confirmed=False)
def gzip_headers(site: Site) -> None:
    item = site.sample("gzip-encoded")
    for encoding in ("gzip", "identity"):
        answer = _read(site, item, "0-3", encoding=encoding, limit=4096).expect(200, 206)
        if answer.headers.get("content-encoding") == "gzip":
            require(answer.data.startswith(b"\x1f\x8b"), "a reply labelled gzip is not")
        else:
            is_marked = answer.headers.get("x-goog-stored-content-encoding") == "gzip"
            require(is_marked and answer.status == 200, "a reply does not tell of the encoding")
        require(
            answer.headers.get("x-goog-generation") == item["generation"], "no generation is told"
        )


@_assume("A range tells the server's time and the object's", is_confirmed=False)
def dated_ranges(site: Site) -> None:
    headers = _read(site, site.sample("plain"), "0-0").expect(206).headers
    now, written = (parse_http_date(headers.get(name)) for name in ("date", "last-modified"))
    if now is None or written is None:
        raise Broken(f"there is no {'Date' if now is None else 'Last-Modified'} header")
    require(written <= now + 2, "the object is dated after the reply")


@_assume("A missing name gives 404, or 403 to one who cannot list", is_confirmed=False)
def missing_name(site: Site) -> str | None:
    name = site.absent_name()
    answers = [site.probe.stat(name), site.probe.read(name, "0-0")]
    if not site.may_list and all(each.status in DENIED for each in answers):
        return "refused, so exists() raises for missing names"
    for answer in answers:
        answer.expect(404)
    return None


@_assume("With permissions on a prefix, its bare name gives 403 or 404", is_confirmed=False)
def prefix_rights(site: Site) -> str:
    if not (site.folder and site.may_list and site.probe.list("", maxResults=1).status in DENIED):
        raise Skipped("your permissions are not limited to a prefix")
    return f"HTTP {site.probe.stat(site.folder[:-1]).expect(200, 404, *DENIED).status}"


@_assume("A read with a nonce passes the cache of public objects by", is_confirmed=False)
def public_cache(site: Site) -> str | None:
    probe, name = site.probe, site.sample("plain")["name"]
    for _ in range(2):
        require("age" not in probe.read(name, "0-0").expect(206).headers, "a cached reply came")
    ask = partial(probe.ask, "GET", probe.xml_route(name), {"Range": "bytes=0-0"})
    is_cached = any("age" in ask(nonce=nonce()).headers for _ in range(2))
    return "not on the XML API, so first reads use the JSON API" if is_cached else None


@_assume("A read for any other generation gives 304, bytes, or 404", is_confirmed=False)
def confirming_read(site: Site) -> None:
    item = site.sample("plain")
    read, generation = partial(site.probe.read, span="0-0"), int(item["generation"])
    read(item["name"], ifGenerationNotMatch=generation).expect(304)
    _require_span(read(item["name"], ifGenerationNotMatch=generation + 1), 0, 1, item)
    read(site.absent_name(), ifGenerationNotMatch=generation).expect(404, 412, *DENIED)


@_assume("A read of a zonal object tells its whole size", is_confirmed=False)
def zonal_size(site: Site) -> str | None:
    item = site.sample("zonal")
    first = _read(site, item, "0-0").expect(206, 416)
    total = _total(first) if first.status == 206 else 0
    require(total >= int(item["size"]), "a read tells less than the metadata")
    beyond = _read(site, item, f"{total}-{total}").expect(206, 416)
    require(beyond.status == 416 or _total(beyond) > total, "there are bytes beyond the size told")
    return "its metadata lags" if total > int(item["size"]) else None


@_assume("An append to a zonal object keeps its generation", is_confirmed=False)
def zonal_generation(site: Site) -> None:
    item = site.sample("zonal")
    now = site.probe.stat(item["name"]).json()
    if now["size"] == item["size"]:
        raise Skipped("the object did not grow meanwhile")
    require(now["generation"] == item["generation"], "the generation changed")


@_assume("A range gives its bytes, the size and the generation")
def ranges(site: Site) -> None:
    item = site.sample("plain")
    size = int(item["size"])
    head, inner = _read(site, item, "0-3"), _read(site, item, "1-2")
    _require_span(head, 0, 4, item)
    _require_span(inner, 1, 3, item)
    require(inner.data == head.data[1:3], "overlapping ranges differ")
    require(inner.headers.get("x-goog-generation") == item["generation"], "no generation is told")
    _require_span(_read(site, item, "-2"), size - 2, size, item)
    _require_span(_read(site, item, f"{size - 2}-{size + 99}"), size - 2, size, item)


@_assume("A read of another generation is refused")
def pinned_reads(site: Site) -> None:
    item = site.sample("plain")
    other = int(item["generation"]) + 1
    site.probe.read(item["name"], "0-0", generation=other).expect(404)
    site.probe.read(item["name"], "0-0", ifGenerationMatch=other).expect(412)


@_assume("A whole read and the metadata carry the data's checksum")
def whole_checksum(site: Site) -> None:
    item = site.sample("small")
    answer = _read(site, item).expect(200)
    require(answer.crc32c == crc32c_of(answer.data), "the read's crc32c is missing or wrong")
    told = site.probe.stat(item["name"]).json().get("crc32c")
    require(told == answer.crc32c, "the metadata's crc32c is missing or wrong")


@_assume("A range from the XML API carries the object's checksum")
def xml_checksum(site: Site) -> None:
    probe, item = site.probe, site.sample("plain")
    headers = {"Range": "bytes=1-2", "Accept-Encoding": "gzip"}
    answer = probe.ask("GET", probe.xml_route(item["name"]), headers, generation=item["generation"])
    _require_span(answer.if_offered(400), 1, 3, item)
    told = probe.stat(item["name"]).json().get("crc32c")
    require(answer.crc32c and answer.crc32c == told, "the crc32c is missing or wrong")


@_assume("The metadata of an object under a KMS key has a checksum")
def kms_checksum(site: Site) -> None:
    resource = site.probe.stat(site.sample("KMS-encrypted")["name"]).json()
    require(resource.get("crc32c"), "there is no crc32c")


@_assume("Pages of a listing are sorted, and miss nothing")
def listing_pages(site: Site) -> None:
    prefix, names = _three_names(site)
    require(names == sorted(set(names)), "the names are out of order")
    paged = _first_names(site.probe, prefix, 3, maxResults=1)
    _require_listed(site, paged == names, names, "pages of one give other names")


@_assume("A listing keeps to its prefix, and folds at the delimiter")
def listing_prefixes(site: Site) -> None:
    require(not _names(site.probe.list(site.absent_name()).json()), "the prefix is ignored")
    page = site.probe.list(site.folder, delimiter="/").json()
    require(
        not any("/" in name[len(site.folder) :] for name in _names(page)),
        "the delimiter is ignored",
    )
    for folder in page.get("prefixes", []):
        require(
            folder.startswith(site.folder) and folder.endswith("/"), "a prefix is not a full path"
        )


@_assume("A listing starts at startOffset, and stops before endOffset")
def listing_offsets(site: Site) -> None:
    prefix, names = _three_names(site)
    found = _first_names(site.probe, prefix, 3, startOffset=names[1], endOffset=names[2])
    _require_listed(site, found == names[1:2], names, "other names came")


@_assume("A listing keeps to matchGlob")
def listing_glob(site: Site) -> None:
    prefix, names = _three_names(site)
    pattern = re.sub(r"[\\*?\[\]{},]", r"\\\g<0>", names[1])
    found = _first_names(site.probe, prefix, 1, matchGlob=pattern, endOffset=names[2])
    _require_listed(site, found == names[1:2], names, "other names came")
