"""What an editor or agent may do through `idkmesh mcp`, in one repository and with the `mcp` key."""

from pathlib import Path
from typing import Any

from idkmesh.domain.codes import Action, Role
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.work import work_from
from idkmesh.execution.git import Repository
from idkmesh.policy.authority import require_own
from idkmesh.service.admin.environment import connection_warnings
from idkmesh.service.auth.access import Caller
from idkmesh.service.delegations import decisions, named_files, submit, tasks, views
from idkmesh.service.delegations.watch import is_idle, wait_until
from idkmesh.service.installation import Installation
from idkmesh.store import listing
from idkmesh.store.keys import Identity

DIFF_BYTES = 40_000

_CALLER = Caller(Identity.MCP)
# The commands of `next` are left out, since they are for a person.
_FIELDS = "id title state reason detail answer branch base subject cost_usd merges_cleanly evidence".split()  # noqa: SIM905


class AgentClient:
    """Starts, follows and steers delegations on behalf of an MCP client. Results are JSON values."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._installation = Installation()

    async def delegate(
        self, text: str, *, ask: bool, base: str | None, include_dirty: bool, again: bool
    ) -> dict[str, Any]:
        installation, work = self._installation, work_from(text).model_copy(update={"is_question": ask})
        spec = tasks.SourceSpec(folder=self._folder, base=base, include_dirty=include_dirty)
        pinned = await tasks.pin_source(installation, spec)
        _CALLER.require(Role.DISPATCHER, under=pinned.policy)
        request = tasks.request_for(installation, work, pinned).model_copy(update={"through_mcp": True})
        d, is_new = await submit.submit(installation, request, pinned, again=again, signer=_CALLER.signer)
        missing = await named_files.warnings(work, pinned, self._folder)
        notices = [
            *missing,
            *await pinned.notices(),
            *connection_warnings(installation, pinned.repository.root),
        ]
        return await _described(installation, d) | {"is_new": is_new, "notices": notices}

    async def status(self, name: str, wait_seconds: float = 0) -> dict[str, Any]:
        installation, d = self._installation, await self._find(name)
        if wait_seconds and not is_idle(d):
            await installation.ensure_workers()
            d = await wait_until(installation, d, is_idle, wait_seconds)
        return await _described(installation, d)

    async def recent(self, limit: int) -> list[dict[str, Any]]:
        page = listing.page(self._installation.ledger, limit, scope=await self._scope())
        return [each.model_dump(mode="json") for each in page.items]

    async def diff(self, name: str, offset: int) -> dict[str, Any]:
        """A part of the newest diff, in whole lines where they fit."""
        installation, d = self._installation, await self._find(name)
        run, file = views.diff_file(installation.artifacts, d)
        size = file.stat().st_size
        with file.open("rb") as patch:
            patch.seek(min(offset, size))
            part = patch.read(DIFF_BYTES)
        if offset + len(part) < size:
            part = part[: part.rfind(b"\n") + 1] or part
        end = offset + len(part)
        return {
            "run": run.id,
            "diff": part.decode(errors="replace"),
            "next_offset": end if end < size else None,
        }

    async def decide(self, name: str, action: Action, text: str | None = None) -> dict[str, Any]:
        installation, d = self._installation, await self._find(name)
        require_own(_CALLER.principal, d, installation.keys.public[Identity.MCP])
        signal = decisions.sign(installation, d, decisions.DecisionRequest(action, text=text), _CALLER.signer)
        return await _described(installation, await decisions.send(installation, d, signal))

    async def _scope(self) -> tuple[str]:
        return (str((await Repository.find(self._folder)).root),)

    async def _find(self, name: str) -> Delegation:
        ledger = self._installation.ledger
        return ledger.get(ledger.resolve(name, await self._scope()))


async def _described(installation: Installation, d: Delegation) -> dict[str, Any]:
    d, merge = await views.refreshed(installation, d)
    whole = views.as_json(d, merge)
    return {name: whole[name] for name in _FIELDS} | {"is_idle": is_idle(d)}
