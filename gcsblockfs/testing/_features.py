"""The parts of the service that can be switched off, as emulators and proxies lack them."""

from collections.abc import Iterable

FEATURES = (
    "xml",
    "multipart",
    "md5",
    "batch",
    "move",
    "idempotency_tokens",
    "delete_source_objects",
    "folders",
    "test_permissions",
)


def checked_features(names: Iterable[str]) -> frozenset[str]:
    features = frozenset([names] if isinstance(names, str) else names)
    if unknown := features.difference(FEATURES):
        raise ValueError(f"unknown features {sorted(unknown)}; use {FEATURES}")
    return features
