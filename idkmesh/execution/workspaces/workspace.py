"""A checkout that is ready for an agent or for checks."""

import json
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from idkmesh.execution.git import GitUser
from idkmesh.execution.git.commit_checks import refuse_borrowed_content
from idkmesh.execution.git.commits import Edit, write_commit
from idkmesh.execution.git.limits import ChangeLimits
from idkmesh.execution.git.objects import Objects
from idkmesh.execution.git.staging import Stage
from idkmesh.execution.sandbox import Launch
from idkmesh.execution.workspaces import granted
from idkmesh.execution.workspaces.initial_state import load_initial_state
from idkmesh.execution.workspaces.recipe import Recipe
from idkmesh.execution.workspaces.slot import Slot
from idkmesh.execution.workspaces.snapshot import Snapshot, checkout_gone, secret_found
from idkmesh.execution.workspaces.tree import CHECKOUT, Tree
from idkmesh.util.disk import in_thread, write_atomically

_RECIPE_LAUNCH_FIELDS = (
    "timeout_seconds",
    "limits",
    "project_commands",
    "services",
    "indexes",
    "withheld",
    "host_ports",
    "own_ports",
)


@cache
def _recipes() -> TypeAdapter[Recipe]:
    return TypeAdapter(Recipe)


@dataclass(frozen=True)
class Workspace:
    """A prepared checkout, for one use. It builds the commands to run there, and commits the edits afterwards."""

    objects: Objects
    slot: Slot
    base: str
    commit: str
    recipe: Recipe
    claimed_at: int = field(default_factory=time.time_ns)
    """When the checkout was claimed, in nanoseconds. The value tells this use of the folder from any other."""
    setup_hosts: tuple[str, ...] = ()
    """The hosts that the base's setup reached."""
    setup_outages: tuple[str, ...] = ()
    """The package index failures during a setup that exited with 0. Set only if packages are probably missing."""
    secrets: tuple[str, ...] = field(default=(), repr=False)
    """The secrets in the granted files. They are kept out of logs and snapshots."""

    @classmethod
    def load(cls, objects: Objects, slot: Slot) -> "Workspace | None":
        try:
            saved = json.loads(slot.ready_file.read_bytes())
            recipe = _recipes().validate_python(saved["recipe"])
        except (FileNotFoundError, ValueError):
            return None
        lists = {name: tuple(saved.get(name, ())) for name in ("setup_hosts", "setup_outages", "secrets")}
        return cls(objects, slot, **saved | lists | {"recipe": recipe})

    def save(self) -> None:
        saved = {name: value for name, value in vars(self).items() if name not in ("objects", "slot")}
        saved["recipe"] = _recipes().dump_python(self.recipe)
        write_atomically(self.slot.ready_file, json.dumps(saved, default=os.fspath).encode())

    def remove_granted_files(self) -> None:
        """Delete the granted files and the saved copy of their secrets, so that an idle slot holds neither."""
        if self.recipe.files:
            for path in self.recipe.files:
                granted.withdraw(self.slot.root, path)
            self.slot.ready_file.unlink(missing_ok=True)

    @property
    def checkout(self) -> Path:
        return self.slot.checkout

    @property
    def home(self) -> Path:
        return self.slot.home

    def launch(self, command: Sequence[str], **fields: Any) -> Launch:
        """Describe a command to run in this checkout.

        `fields` are fields of `Launch`. `env`, `read`, `hide` and `redact` extend the recipe's values.
        """
        recipe = self.recipe
        defaults: dict[str, Any] = {name: getattr(recipe, name) for name in _RECIPE_LAUNCH_FIELDS}
        merged: dict[str, Any] = {
            "env": {**recipe.env, **fields.get("env", {})},
            "read": (*recipe.read, *fields.get("read", ()), self.slot.history),
            "hide": (*recipe.hide, *fields.get("hide", ()), self.objects.folder),
            "redact": (*fields.get("redact", ()), *self.secrets),
        }
        return Launch(command=command, checkout=self.checkout, home=self.home, **defaults | fields | merged)

    async def snapshot(
        self,
        *,
        message: str,
        author: GitUser | None,
        forbidden: Sequence[str] = (),
        is_final: bool = False,
        limits: ChangeLimits | None = None,
        left_out: list[str] | None = None,
    ) -> str | None:
        """Commit the checkout's current files on the base. None if the files equal the base's.

        The same files and arguments give the same commit. `is_final` promises that every process has ended and that
        the checkout is about to be released, so the next reset can reuse this scan. For each piece of the agent's
        work that the commit lacks, a line is appended to `left_out`.
        """
        objects, forbidden = self.objects, [secret for secret in forbidden if secret]
        if any(secret in message for secret in forbidden):
            raise secret_found("The commit message")
        forbidden += self.secrets
        self._require_still_claimed()
        tree = await Tree.of(objects, self.commit)
        base = tree if self.base == self.commit else await Tree.of(objects, self.base)
        with objects.scratch() as scratch:
            stage = Stage(objects, scratch / "stage", self.commit)
            try:
                initial = await in_thread(load_initial_state, self.slot)
                snapshot = Snapshot(
                    self.slot.root,
                    stage,
                    initial,
                    tree=tree,
                    base=base,
                    granted=self.recipe.files,
                    limits=limits or ChangeLimits(),
                )
                removed, blobs = await snapshot.find(forbidden)
            except FileNotFoundError:
                raise checkout_gone() from None
            self._require_still_claimed()
            if left_out is not None:
                left_out += await in_thread(snapshot.left_out, forbidden)
            if is_final:
                # Releasing the checkout deletes the granted files, so do not keep the listings of their folders.
                for path in self.recipe.files:
                    snapshot.listings.pop(f"{CHECKOUT}{path}".rpartition("/")[0], None)
                self.slot.keep_listings(snapshot.listings)
            edits: dict[str, Edit] = {**dict.fromkeys(removed), **await stage.store(blobs)}
            if not edits and tree is base:
                return None
            commit = await write_commit(
                objects,
                edits,
                start=self.commit,
                parent=self.base,
                message=message,
                author=author,
                time=self.claimed_at // 10**9,
            )
        if commit and objects.lfs.exists():
            supplied = [blob.pointer for blob in blobs.values() if blob.pointer]
            await refuse_borrowed_content(objects, commit, given={self.base, self.commit}, supplied=supplied)
        return commit

    def _require_still_claimed(self) -> None:
        """Raise if the checkout has been given to another run, whose files must not be stored as this run's."""
        present = self.load(self.objects, self.slot)
        if present is None or present.claimed_at != self.claimed_at:
            raise checkout_gone()
