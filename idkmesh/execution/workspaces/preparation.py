"""Prepares a checkout: checks out a commit, adds the files that setup produced, and runs the build."""

import hashlib
import json
import re
import secrets
import stat
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from idkmesh.execution.git.objects import Objects
from idkmesh.execution.sandbox import Exit, Network, Sandbox, remove_tree
from idkmesh.execution.workspaces import granted
from idkmesh.execution.workspaces.dotgit import write_git_dirs
from idkmesh.execution.workspaces.folder_stamps import Stamps
from idkmesh.execution.workspaces.initial_state import record_initial_state
from idkmesh.execution.workspaces.recipe import Recipe, SetupFailed, Step, explain
from idkmesh.execution.workspaces.reset import Reset
from idkmesh.execution.workspaces.setups import SetupResult, evict_results, find_result, store_result
from idkmesh.execution.workspaces.slot import Slot, SlotState
from idkmesh.execution.workspaces.stamps import differing, scan
from idkmesh.execution.workspaces.tree import CHECKOUT, FOLDER, Tree
from idkmesh.execution.workspaces.workspace import Workspace
from idkmesh.util.disk import in_thread, locked

# The cache folders for setup results. A base's result is shared with its descendants. A candidate's own result is
# used only for that commit.
SHARED, OWN = "setups/shared", "setups/own"
KEPT_RESULTS = {SHARED: 8, OWN: 4}
_OUTPUT_TAIL = 8192
_FAILED_DOWNLOAD = re.compile(
    r"(?i)service unavailable|bad gateway|gateway time-?out|too many requests|internal server error"
    r"|\bE(429|50[0234])\b|no matching distribution|(failed to|could not) (fetch|download)"
)
# Part of every cache key. Results of the earlier format were made in checkouts that could read other branches, so
# they must not be reused.
_RESULT_FORMAT = 2


@dataclass(frozen=True)
class Preparation:
    """Prepares one checkout for use by an agent or a check. `run` performs all the steps."""

    sandbox: Sandbox
    workspace: Workspace
    lock: int
    log: Path
    setup_of: str | None = None
    using: ExitStack = field(default_factory=ExitStack)

    @property
    def _objects(self) -> Objects:
        return self.workspace.objects

    @property
    def _slot(self) -> Slot:
        return self.workspace.slot

    @property
    def _recipe(self) -> Recipe:
        return self.workspace.recipe

    @cached_property
    def _key(self) -> list[object]:
        return self._recipe.setup_key(self.sandbox)

    async def run(self) -> Workspace:
        tree = await Tree.of(self._objects, self.workspace.commit)
        files = await self._granted_files(tree)
        self.log.parent.mkdir(parents=True, exist_ok=True)
        self.log.touch()
        with self.using:
            setup = await self._setup_for(tree) if self._recipe.setup else None
            state = await self._reset(tree, setup)
        ready = replace(
            self.workspace,
            setup_hosts=tuple(sorted(setup.hosts)) if setup else (),
            setup_outages=tuple(sorted(setup.outages)) if setup and setup.lacks_packages else (),
            secrets=await granted.secrets_not_in_base(self._objects, self.workspace.base, files),
        )
        granted.place(self._slot.root, files)
        built = state.stamps
        if self._recipe.build:
            await self._run("build", ready, tree, None)
        if self._recipe.build or files:
            built = await in_thread(self._scan, tree)
        await in_thread(record_initial_state, self._objects, self._slot, tree, state, built, setup)
        return ready

    async def _granted_files(self, tree: Tree) -> dict[str, bytes]:
        """The granted files to place. If a candidate tracks a file at the same path, its own file is used instead."""
        files = granted.read_granted(self._recipe.files)
        tracked = [path for path in files if tree.tracks(CHECKOUT + path)]
        if tracked and tree.commit == self.workspace.base:
            raise granted.tracked(tracked[0])
        return {path: content for path, content in files.items() if path not in tracked}

    async def _reset(self, tree: Tree, setup: SetupResult | None) -> SlotState:
        state = await Reset(self._objects, self._slot, self.lock, tree, setup).run()
        await write_git_dirs(self._objects, self._slot, tree, state.plan)
        return state

    async def _setup_for(self, tree: Tree) -> SetupResult:
        base = self.workspace.base
        if tree.commit == base:
            return await self._find_or_make(SHARED, tree, None)
        key_tree = await Tree.of(self._objects, self.setup_of) if self.setup_of else tree
        if found := await self._find(SHARED, tree, key_tree) or await self._find(OWN, tree, key_tree):
            return found
        base_result = await self._find_or_make(SHARED, await Tree.of(self._objects, base), None)
        return await self._find(SHARED, tree) or await self._find_or_make(OWN, tree, base_result)

    async def _cache_folder(self, kind: str, tree: Tree) -> Path:
        """The folder for cached results of this setup.

        Results share a folder if everything that setup depends on is equal, apart from the files in `setup_inputs`.
        """
        recipe = self._recipe
        key = [
            _RESULT_FORMAT,
            *self._key,
            None if self.sandbox.fixed_paths else str(self._slot.folder),
            [(part.prefix, part.commit) for part in tree.parts[1:]],
            None if recipe.setup_inputs else (await self._objects.commit(tree.commit)).tree,
            tree.commit if kind == OWN else None,
        ]
        return self._objects.folder / kind / hashlib.sha256(json.dumps(key).encode()).hexdigest()[:32]

    async def _find(self, kind: str, tree: Tree, key_tree: Tree | None = None) -> SetupResult | None:
        cache_folder = await self._cache_folder(kind, key_tree or tree)
        # A shared result must come from the base or one of its ancestors. A candidate's own result needs no such
        # check, because its cache folder is specific to its commit.
        base = self.workspace.base if kind == SHARED else None
        return await find_result(
            self._objects, cache_folder, tree.commit, self._recipe.setup_inputs, self.using, base
        )

    async def _find_or_make(self, kind: str, tree: Tree, base_result: SetupResult | None) -> SetupResult:
        if found := await self._find(kind, tree):
            return found
        cache_folder = await self._cache_folder(kind, tree)
        async with locked(cache_folder):
            result = await self._find(kind, tree) or await self._make(cache_folder, tree, base_result)
        evicted = evict_results(cache_folder.parent, keep=KEPT_RESULTS[kind])
        await in_thread(lambda: list(map(remove_tree, evicted)))
        return result

    async def _make(self, cache_folder: Path, tree: Tree, base_result: SetupResult | None) -> SetupResult:
        """Run setup and cache its result.

        A base's setup starts with an empty home, so the hosts that it reaches are all the hosts that it needs. A
        candidate's setup is limited to those hosts.
        """
        network, start = self._recipe.network, base_result.downloads() if base_result else None
        if network and base_result:
            network = replace(network, only_hosts=base_result.hosts)
        logged = self.log.stat().st_size
        state = await self._reset(tree, start)
        ended = await self._run("setup", self.workspace, tree, network)
        if network and not ended.outages and _FAILED_DOWNLOAD.search(self._output_since(logged)):
            # Setup succeeded, but its output mentions a failed download, and TLS hid the index's answers from the
            # proxy. Run setup again with the proxy decrypting TLS, to learn whether an index is down. Some tools
            # reject the proxy's certificate, so discard that run's files and run setup a third time normally.
            await self._reset(tree, start)
            try:
                seen = await self._run("setup", self.workspace, tree, replace(network, inspects_tls=True))
            except SetupFailed as error:
                seen = replace(ended, outages=error.outages, had_working_server=False)
            state = await self._reset(tree, start)
            ended = await self._run("setup", self.workspace, tree, network)
            ended = seen if seen.outages else ended
        return await in_thread(self._capture, cache_folder, tree, state, start, ended)

    def _capture(
        self,
        cache_folder: Path,
        tree: Tree,
        state: SlotState,
        start: SetupResult | None,
        ended: Exit,
    ) -> SetupResult:
        # Decide whether an index outage left packages missing. An outage is often harmless if another server worked,
        # as with a company's index when the VPN is off. However, if the base's setup did not meet the outage, the
        # failed downloads were for packages that the candidate adds.
        is_new = start is not None and not ended.outages <= start.outages
        found = self._scan(tree)
        changed, token = differing(state.stamps, found), f"setup {secrets.token_hex(8)}"
        touched = {path: token if found[path] > 0 else FOLDER for path in changed if path in found}
        result = store_result(
            cache_folder,
            self._slot.root,
            origin=tree.commit,
            touched=touched,
            removed=frozenset(changed - found.keys()),
            hosts=start.hosts if start else ended.hosts,
            outages=ended.outages,
            lacks_packages=bool(ended.outages) and (is_new or not ended.had_working_server),
            start=start,
            using=self.using,
        )
        # The slot already holds the result, so record that in the slot's state. Folders are recorded with default
        # permissions, so that the next reset recreates any folder that has other permissions.
        default_folder_stamp = state.stamps[CHECKOUT[:-1]]
        for path in result.removed:
            del state.plan[path], state.stamps[path]
        for path in touched.keys() & result.made.keys():
            state.plan[path] = touched[path]
            state.stamps[path] = default_folder_stamp if touched[path] == FOLDER else found[path]
        state.changed = state.changed.union(result.removed, touched)
        self._slot.save(state)
        return result

    def _scan(self, tree: Tree) -> Stamps:
        """Return a number for each path that changes when the path does, and restore the owner's access to folders.

        A folder's number is its negated mode. Call this only while no command runs in the checkout.
        """

        def enter(path: str, stamp: int) -> bool:
            if -stamp & stat.S_IRWXU != stat.S_IRWXU:
                (self._slot.root / path).chmod(-stamp & 0o777 | stat.S_IRWXU)
            return path not in tree.git_dirs

        found = scan(self._slot.root, enter)
        for path in tree.git_dirs:
            found.pop(path, None)
        return found

    async def _run(self, step: Step, workspace: Workspace, tree: Tree, network: Network | None) -> Exit:
        start = self.log.stat().st_size
        command = ["sh", "-c", getattr(self._recipe, step)]
        launch = workspace.launch(command, log=self.log, network=network, services=(), host_ports=())
        ended = await self.sandbox.run(launch)
        if ended.code == 0:
            return ended
        raise SetupFailed(
            explain(step, ended, self._recipe),
            step=step,
            output=self._output_since(start),
            commit=tree.commit,
            outages=ended.outages | frozenset(workspace.setup_outages),
        )

    def _output_since(self, offset: int) -> str:
        """The end of what was added to the log after `offset`."""
        with suppress(FileNotFoundError), self.log.open("rb") as log:
            log.seek(max(offset, self.log.stat().st_size - _OUTPUT_TAIL))
            return log.read().decode(errors="replace")
        return ""
