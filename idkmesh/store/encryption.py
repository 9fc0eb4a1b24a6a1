"""Encryption for data that passes through Temporal, which any local user can read."""

import base64
import hashlib
import io
import secrets
from functools import cached_property

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from idkmesh.store.artifacts import Artifacts
from idkmesh.store.home import Home
from idkmesh.util.files import write_once

_KEY_ID_BYTES = 8
_NONCE_BYTES = 12
_TEXT_PREFIX = "encrypted:"


class DecryptionError(Exception):
    """The data was altered, or its key is not available to this home."""


class Cipher:
    """Encrypts with the home's AES-GCM key, and decrypts what any host of the deployment encrypted.

    A ciphertext starts with the id of its key. With a shared artifact store, each host uploads its key
    before first use and downloads the others' keys by id, so hosts need no enrolment step for encryption.
    Readers of that store can already read every task.
    """

    def __init__(self, home: Home, artifacts: Artifacts) -> None:
        self._bucket = artifacts.bucket
        self._key = write_once(home.folder("keys") / "payloads.key", secrets.token_bytes(32))
        self._key_id = hashlib.sha256(self._key).digest()[:_KEY_ID_BYTES]
        self._keys = {self._key_id: AESGCM(self._key)}

    @property
    def may_block(self) -> bool:
        """Whether encrypting or decrypting may wait for the network, to upload or download a key."""
        return self._bucket is not None

    @cached_property
    def _published_key(self) -> AESGCM:
        if self._bucket and not self._bucket.has(name := _object_name(self._key_id)):
            self._bucket.upload(name, self._key)
        return self._keys[self._key_id]

    def encrypt(self, plain: bytes) -> bytes:
        nonce = secrets.token_bytes(_NONCE_BYTES)
        return self._key_id + nonce + self._published_key.encrypt(nonce, plain, None)

    def decrypt(self, data: bytes) -> bytes:
        key_id, rest = data[:_KEY_ID_BYTES], data[_KEY_ID_BYTES:]
        try:
            return self._key_with(key_id).decrypt(rest[:_NONCE_BYTES], rest[_NONCE_BYTES:], None)
        except (InvalidTag, ValueError):
            raise DecryptionError("it was altered or cut short") from None

    def encrypt_text(self, text: str) -> str:
        return _TEXT_PREFIX + base64.b64encode(self.encrypt(text.encode())).decode()

    def decrypt_text(self, text: str) -> str:
        try:
            return self.decrypt(base64.b64decode(text.removeprefix(_TEXT_PREFIX))).decode()
        except ValueError:
            raise DecryptionError("it was altered or cut short") from None

    def _key_with(self, key_id: bytes) -> AESGCM:
        if key_id not in self._keys:
            key = io.BytesIO()
            if not (self._bucket and self._bucket.download(_object_name(key_id), key)):
                raise DecryptionError("it was encrypted by another installation")
            self._keys[key_id] = AESGCM(key.getvalue())
        return self._keys[key_id]


def is_encrypted_text(value: object) -> bool:
    return isinstance(value, str) and value.startswith(_TEXT_PREFIX)


def _object_name(key_id: bytes) -> str:
    return f"payload-keys/{key_id.hex()}.key"
