"""The one secret for a ledger that is stored on a git ref. A GitHub Actions job derives all of its keys from it."""

import hmac
import re
import secrets
import zlib

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from idkmesh.domain.errors import UsageError
from idkmesh.store.home import Home
from idkmesh.store.keys import Identity, public_of
from idkmesh.util.files import write_durably

VARIABLE = "IDKMESH_KEY"
_PREFIX = "idkmesh-key-"
_NONCE_BYTES = 12


def new_secret() -> str:
    return _PREFIX + secrets.token_hex(32)


class LedgerKey:
    """Signs and encrypts the files on a ledger ref, and derives a job's signing keys."""

    def __init__(self, secret: str, origin: str) -> None:
        if not re.fullmatch(f"{_PREFIX}[0-9a-f]{{64}}", secret := secret.strip()):
            raise UsageError(
                f"{origin} does not hold a ledger key. Give it the whole content of the key file that "
                "`idkmesh init --github` or `idkmesh ledger push` made."
            )
        self._secret = secret.encode()
        self._signer = Ed25519PrivateKey.from_private_bytes(self._derived("seal"))
        self._cipher = AESGCM(self._derived("content"))
        self.public = public_of(self._signer)

    def _derived(self, purpose: str) -> bytes:
        return hmac.digest(self._secret, purpose.encode(), "sha256")

    def install_keys(self, home: Home) -> None:
        """Write the derived signing keys into the home.

        Every job derives the same keys, so each job trusts the signatures of earlier jobs.
        """
        for identity in Identity:
            write_durably(home.folder("keys") / f"{identity}.key", self._derived(f"identity {identity}"))

    def sign(self, statement: str) -> str:
        return self._signer.sign(statement.encode()).hex()

    def has_signed(self, statement: str, signature: str) -> bool:
        try:
            self._signer.public_key().verify(bytes.fromhex(signature), statement.encode())
        except (InvalidSignature, ValueError):
            return False
        return True

    def file_name(self, name: str) -> str:
        """The file name under which `name` is stored on the ref: a keyed hash of `name`.

        A delegation's id contains words from its task, and an unkeyed hash would let a reader test guesses at them.
        """
        return self._derived(f"name {name}").hex()[:32]

    def encrypt(self, content: bytes) -> bytes:
        nonce = secrets.token_bytes(_NONCE_BYTES)
        return nonce + self._cipher.encrypt(nonce, zlib.compress(content), None)

    def decrypt(self, stored: bytes) -> bytes:
        return zlib.decompress(self._cipher.decrypt(stored[:_NONCE_BYTES], stored[_NONCE_BYTES:], None))
