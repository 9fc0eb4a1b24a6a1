"""Trusting a teammate's or another host's key."""

import tomllib
from collections.abc import Sequence

import tomli_w

from idkmesh.domain.codes import Role
from idkmesh.domain.errors import Refused, UsageError
from idkmesh.domain.operator import OperatorConfig
from idkmesh.service.installation import Installation
from idkmesh.store.config import MAX_CONFIG_BYTES, read_text, validated
from idkmesh.util.files import write_durably


def enrol(installation: Installation, name: str, public: str, roles: Sequence[Role]) -> None:
    """Append a `[keys.NAME]` table to config.toml, leaving the rest of the file unchanged."""
    file, trusted = installation.home.config_file, installation.registry.config.keys
    table = {"keys": {name: {"public": public.strip(), "roles": sorted(set(map(str, roles)))}}}
    key = validated(OperatorConfig, table, file).keys[name]
    if Role.REVIEWER in key.roles and key.roles & {Role.WORKER, Role.VERIFIER}:
        raise UsageError("A worker or a verifier never reviews. Add the person's `owner` key separately.")
    if trusted.get(name) == key:
        return
    own = installation.keys.public
    if key.public in own.values():
        raise Refused("That key is this home's own. Take it from `idkmesh keys list` on the other machine.")
    if name in own:
        raise Refused(
            f"`{name}` is the name of one of this home's own keys. Choose another, such as {name}-1."
        )
    for other, each in trusted.items():
        if other == name or each.public == key.public:
            raise Refused(f"[keys.{other}] has that name or key already. To change it, edit {file}.")
    text = f"{read_text(file, MAX_CONFIG_BYTES) if file.exists() else ''}\n{tomli_w.dumps(table)}"
    try:
        tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        raise UsageError(f"{file} has `keys` as an inline table, so add this key there by hand.") from None
    write_durably(file.resolve(), text.lstrip("\n").encode())
