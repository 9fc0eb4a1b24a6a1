"""Ed25519 signing keys. A home creates its own on first use, one for each `Identity`."""

import hmac
import secrets
from collections.abc import Mapping
from enum import StrEnum
from functools import cached_property
from typing import Any

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from idkmesh.domain.codes import Role
from idkmesh.domain.hosted import ORIGINAL_FORGE, Actor
from idkmesh.domain.operator import TrustedKey
from idkmesh.domain.signed import MessageT, Relayable, Signed
from idkmesh.policy.authority import FORGE_KEY, Principal, acting, forge_user
from idkmesh.store.access import ApiToken, ApiTokens
from idkmesh.store.home import Home
from idkmesh.util.files import write_once

_SCHEME = "ed25519:"


class Identity(StrEnum):
    """The signers that every home has a key for."""

    OWNER = "owner"
    CONTROL = "control"
    CONNECTOR = "connector"
    VERIFIER = "verifier"
    MCP = "mcp"
    FORGE = ORIGINAL_FORGE  # The value is the name of the key file in existing homes.


_OWN_ROLES: Mapping[Identity, frozenset[Role]] = {
    Identity.OWNER: frozenset({Role.PROPOSER, Role.DISPATCHER, Role.REVIEWER, Role.INTEGRATOR}),
    Identity.CONTROL: frozenset({Role.DISPATCHER}),
    Identity.CONNECTOR: frozenset({Role.WORKER}),
    Identity.VERIFIER: frozenset({Role.VERIFIER}),
    Identity.MCP: frozenset({Role.DISPATCHER}),
    Identity.FORGE: FORGE_KEY.roles,
}

Signer = Identity | ApiToken | Actor


def principal_of(signer: Signer) -> Principal:
    if isinstance(signer, Actor):
        return forge_user(signer)
    if isinstance(signer, ApiToken):
        return Principal(signer.name, frozenset(signer.roles))
    return Principal(signer, _OWN_ROLES[signer], steers_only_its_own=signer is Identity.MCP)


def public_of(key: Ed25519PrivateKey) -> str:
    return _SCHEME + key.public_key().public_bytes_raw().hex()


class Keys:
    """Signs messages with a home's keys, and verifies signatures."""

    def __init__(self, home: Home) -> None:
        self._home = home

    @cached_property
    def _private(self) -> dict[Identity, Ed25519PrivateKey]:
        folder = self._home.folder("keys")
        seeds = {name: write_once(folder / f"{name}.key", secrets.token_bytes(32)) for name in Identity}
        return {name: Ed25519PrivateKey.from_private_bytes(seed) for name, seed in seeds.items()}

    @cached_property
    def public(self) -> dict[Identity, str]:
        return {name: public_of(key) for name, key in self._private.items()}

    @property
    def host(self) -> str:
        """This home's name among a cluster's hosts."""
        return self.public[Identity.CONNECTOR][-12:]

    def _key_of(self, signer: Identity | ApiToken) -> Ed25519PrivateKey:
        """The signer's private key.

        An API token's key is derived from the owner's key and the token's hash, and is trusted until the token is
        revoked.
        """
        if isinstance(signer, Identity):
            return self._private[signer]
        seed = hmac.digest(
            self._private[Identity.OWNER].private_bytes_raw(), signer.digest.encode(), "sha256"
        )
        return Ed25519PrivateKey.from_private_bytes(seed)

    def sign(self, signer: Signer, message: MessageT, nonce: str | None = None) -> Signed[MessageT]:
        """Sign a message. For a forge comment or review, pass its key as `nonce`, so that it is applied only once."""
        if isinstance(signer, Actor):
            return self.sign(Identity.FORGE, message.model_copy(update={"actor": signer}), nonce)
        key, nonce = self._key_of(signer), nonce or secrets.token_hex(16)
        signature = key.sign(message.statement(nonce)).hex()
        envelope: type[Signed[MessageT]] = Signed.__class_getitem__(type(message))  # type: ignore[assignment]
        return envelope(message=message, key=public_of(key), nonce=nonce, signature=signature)

    def signer(self, signed: Signed[Any], trusted: Mapping[str, TrustedKey]) -> Principal | None:
        """Verify the signature, and return who signed.

        Returns None if the signature is invalid, or if the key is not this home's, an API token's or one in `[keys]`.
        """
        known = {public: principal_of(name) for name, public in self.public.items()}
        known |= {key.public: Principal(name, key.roles) for name, key in trusted.items()}
        if signed.key not in known:
            known = {
                public_of(self._key_of(token)): principal_of(token) for token in ApiTokens(self._home).all()
            }
        if signed.key not in known:
            return None
        try:
            key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(signed.key.removeprefix(_SCHEME)))
            key.verify(bytes.fromhex(signed.signature), signed.message.statement(signed.nonce))
        except (InvalidSignature, ValueError):
            return None
        return acting(
            known[signed.key], signed.message.actor if isinstance(signed.message, Relayable) else None
        )
