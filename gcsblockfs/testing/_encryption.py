"""Encryption keys. Nothing is encrypted: an object only remembers its key's hash or name."""

from typing import Any

from gcsblockfs.testing._messages import ApiError
from gcsblockfs.testing._resources import StoredObject

KEY_HASH_HEADER = "x-goog-encryption-key-sha256"
SOURCE_KEY_HASH_HEADER = "x-goog-copy-source-encryption-key-sha256"


def encryption_fields(headers: dict[str, str], kms_key_name: object) -> dict[str, Any]:
    if kms_key_name:
        # An object reports the key's version, but a request must name the key alone.
        if not isinstance(kms_key_name, str) or "/cryptoKeyVersions/" in kms_key_name:
            raise ApiError(400, f"Malformed Cloud KMS crypto key: {kms_key_name}")
        return {"kmsKeyName": f"{kms_key_name}/cryptoKeyVersions/1"}
    if key_hash := headers.get(KEY_HASH_HEADER):
        return {"customerEncryption": {"encryptionAlgorithm": "AES256", "keySha256": key_hash}}
    return {}


def check_key(stored: StoredObject, key_hash: str | None) -> None:
    encryption = stored.fields.get("customerEncryption")
    if encryption is None:
        if key_hash is not None:
            raise ApiError(
                400,
                "The target object is not encrypted by a customer-supplied encryption key.",
                "resourceNotEncryptedWithCustomerEncryptionKey",
            )
    elif key_hash is None:
        raise ApiError(
            400,
            "The target object is encrypted by a customer-supplied encryption key.",
            "resourceIsEncryptedWithCustomerEncryptionKey",
        )
    elif key_hash != encryption["keySha256"]:
        raise ApiError(
            400, "The provided encryption key is incorrect.", "customerEncryptionKeyIsIncorrect"
        )
