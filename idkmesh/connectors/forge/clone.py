"""Fetching from and pushing to a forge. The token is passed only in git's environment."""

import base64
import os
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import urljoin

from idkmesh.connectors.forge.errors import Unavailable
from idkmesh.connectors.forge.protocol import Forge
from idkmesh.domain.codes import FailureCode
from idkmesh.domain.errors import IdkmeshError, Refused, UsageError
from idkmesh.execution.git import Mirror, Repository
from idkmesh.execution.git.process import Git, GitFailed, environment, split_records
from idkmesh.util.disk import locked

_DENIED = re.compile(r"could not read Username|Authentication failed|error: 40[13]|Permission to", re.I)
_ABSENT = re.compile(
    r"repository .*not found|couldn't find remote ref|not our ref|error: 301|unadvertised object", re.I
)
_WORKFLOW_REFUSED = re.compile(r"refusing to allow .{1,40} to create or update workflow `?([^`\s]+)")


class WorkflowRefused(Refused):
    """The forge refused a push that would create or change a CI workflow."""


class Clone:
    """Our bare clone of a forge's repository. It only stores fetched objects, and no code runs from it."""

    def __init__(self, forge: Forge, folder: Path | None = None, name: str | None = None) -> None:
        self._forge, self._name = forge, name or forge.name
        self._folder = folder or forge.folder / "clone.git"
        self.repository = Repository(self._folder, self._folder)
        env = environment(("GIT_SSL_",)) | {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
        self._git = Git(self._folder, env).with_env(GIT_DIR=self._folder)

    async def default_branch(self) -> tuple[str, str]:
        """Fetch the default branch, and return its name and commit."""
        listed = await self.online(await self._clone(), "ls-remote", "--symref", self._url(), "HEAD")
        if not (found := re.match(r"ref: refs/heads/(.+)\tHEAD\n(\w+)\tHEAD", listed)):
            raise UsageError(f"{self._forge.url} has no commit yet. Push one first.")
        return found[1], found[2] if await self._tip(found[1]) == found[2] else await self.fetch_branch(
            found[1]
        )

    async def fetch_branch(self, branch: str) -> str:
        await self._fetch(f"+refs/heads/{branch}:refs/heads/{branch}")
        return await self._tip(branch)

    async def fetch_commit(self, commit: str) -> None:
        """Fetch by SHA, for a base that may no longer be the tip of a branch."""
        if not await self._has(commit):
            await self._fetch(f"+{commit}:refs/bases/{commit}", "--no-tags")

    async def fetch_pull(self, number: int, head: str) -> None:
        """Fetch a pull request's head commit.

        The forge's pull request ref is tried first, because it works even if the fork was deleted. If that ref does
        not have the latest push yet, the commit is fetched by its SHA.
        """
        ref = self._forge.pull_ref(number)
        try:
            await self._fetch(f"+{ref}:{ref}", "--no-tags")
        except IdkmeshError as error:
            if error.code is not FailureCode.NOT_FOUND:
                raise
        if not await self._has(head):
            await self._fetch(f"+{head}:{ref}", "--no-tags")

    async def fetch_submodules(self, commit: str, into: Path | None = None) -> None:
        """Fetch the submodules that are on the same forge, for the mirror to import. Other submodules stay empty."""
        into, blob = into or self._folder / "modules", f"--blob={commit}:.gitmodules"
        listed = await self._git(
            "config", "-z", blob, "--get-regexp", r"^submodule\..*\.(path|url)$", ok=(0, 1, 128)
        )
        table = dict(row.partition("\n")[::2] for row in split_records(listed))
        for key, path in ((key, path) for key, path in table.items() if key.endswith(".path")):
            url = table.get(f"{key.removesuffix('path')}url", "")
            name = self._forge.driver.name_in(urljoin(f"{self._url()}/", url) if url.startswith(".") else url)
            entry = (await self._git.text("ls-tree", commit, "--", path)).split() if name else []
            if name and entry[:1] == ["160000"]:
                module = Clone(self._forge, into / name.replace("/", "+"), name)
                if not await module._has(entry[2]):
                    await module._fetch(f"+{entry[2]}:refs/heads/wanted")
                await module.fetch_submodules(entry[2], into)

    async def _has(self, commit: str) -> bool:
        return not (
            await (await self._clone()).run("cat-file", "-e", f"{commit}^{{commit}}", ok=(0, 1, 128))
        )[0]

    async def merge_base(self, commit: str, branch: str) -> str | None:
        tip = await self.fetch_branch(branch)
        return (await self._git("merge-base", commit, tip, ok=(0, 1))).decode().strip() or None

    async def read(self, commit: str, path: str) -> bytes:
        """A file's content at that commit, or nothing if the file does not exist."""
        return await self._git("cat-file", "blob", f"{commit}:{path}", ok=(0, 128))

    async def copy(self, commit: str, base: str, mirror: Mirror) -> None:
        """Copy a fetched commit into the mirror's store of candidates, which no sandbox can read."""
        objects = mirror.objects
        await objects.copy([commit, f"^{base}"], source=[self._folder / "objects"], into=objects.private)

    async def push(self, mirror: Mirror, commit: str, name: str, branch: str) -> bool:
        """Push without force. False if the branch has commits that `commit` lacks."""
        ssl = {key: value for key, value in self._git.env.items() if key.startswith("GIT_SSL_")}
        git, refspec = mirror.objects.git.with_env(**ssl), f"{commit}:refs/heads/{branch}"
        try:
            await self.online(git, "push", "--no-verify", self._url(name), refspec)
        except _PushRejected as refusal:
            if "[remote rejected]" not in str(refusal):
                return False
            # Check whether the push succeeded after all. Git's HTTP library resends a request whose reply was lost,
            # and the forge rejects the second request if the first one already moved the branch.
            if await self.tip_in(name, branch) != commit:
                if found := _WORKFLOW_REFUSED.search(str(refusal)):
                    raise WorkflowRefused(
                        f"{self._forge.driver.title} refused the push, because the token lacks the `workflows` "
                        f"permission and the branch has its own version of {found[1]}.",
                        FailureCode.AUTHORIZATION_ERROR,
                    ) from None
                raise Refused(
                    f"{self._forge.driver.title} refused the push: {refusal}", FailureCode.AUTHORIZATION_ERROR
                ) from None
        return True

    async def may_push(self, name: str) -> bool:
        """Whether the forge lets us push to the repository `name`. The dry run changes nothing."""
        try:
            await self.online(
                await self._clone(), "push", "--dry-run", self._url(name), ":refs/heads/idkmesh/none"
            )
        except _PushRejected:
            pass
        except IdkmeshError as error:
            if error.code not in (FailureCode.AUTHORIZATION_ERROR, FailureCode.NOT_FOUND):
                raise
            return False
        return True

    async def tip_in(self, name: str, branch: str) -> str:
        """The commit at the tip of `branch` in the repository `name`, or an empty string if there is no such branch."""
        listed = await self.online(await self._clone(), "ls-remote", self._url(name), f"refs/heads/{branch}")
        return listed.partition("\t")[0]

    async def branch_at(self, commit: str, branch: str) -> None:
        """Create a branch at a commit that the forge already has. Nothing local is uploaded."""
        await self.fetch_commit(commit)
        await self.online(self._git, "push", "--no-verify", self._url(), f"{commit}:refs/heads/{branch}")

    async def delete_branch(self, branch: str) -> None:
        with suppress(_PushRejected):  # The branch is already gone, or protected.
            await self.online(await self._clone(), "push", self._url(), f":refs/heads/{branch}")

    def _url(self, name: str | None = None) -> str:
        return f"{self._forge.driver.web_url}/{name or self._name}.git"

    async def _clone(self) -> Git:
        if not (self._folder / "HEAD").exists():
            async with locked(self._folder):
                await self._git("init", "--quiet", "--bare", "--template=")
        return self._git

    async def _tip(self, branch: str) -> str:
        found = await self._git("rev-parse", "--quiet", "--verify", f"refs/heads/{branch}", ok=(0, 1))
        return found.decode().strip()

    async def _fetch(self, refspec: str, *options: str) -> None:
        git = (await self._clone()).with_config("gc.auto=0", "maintenance.auto=false")
        async with locked(self._folder) as lock:
            # Delete git's leftover lock files. Every process that writes to this clone holds our own lock, so a git
            # lock file here can only come from a process that was killed.
            for stale in Path(self._folder, "refs").rglob("*.lock"):
                stale.unlink()
            fetch = ("fetch", "--quiet", "--no-write-fetch-head", "--update-head-ok", *options)
            await self.online(replace(git, locks=(lock,)), *fetch, self._url(), refspec)

    async def online(self, git: Git, *arguments: str) -> str:
        """Run git with the forge's credentials.

        One argument must be the repository's URL, as HOST/OWNER/NAME.git. It is replaced by the last known git
        address. If git fails, the forge's API is asked for the current address, and git is run again if that
        differs.
        """
        usual = next(each for each in arguments if each.startswith(self._forge.driver.web_url))
        name = usual.removeprefix(f"{self._forge.driver.web_url}/").removesuffix(".git")

        async def at(url: str) -> str:
            return await self._at(url, git, [url if each == usual else each for each in arguments])

        tried = self._forge.git_url(name)
        try:
            return await at(tried)
        except _PushRejected:
            raise
        except IdkmeshError:
            with suppress(IdkmeshError):
                await self._forge.refresh_git_url(name)
            if (other := self._forge.git_url(name)).lower() == tried.lower():
                raise
        return await at(other)

    async def _at(self, url: str, git: Git, arguments: list[str]) -> str:
        login = base64.b64encode(":".join(await self._forge.git_credentials()).encode()).decode()
        git = git.with_config("http.followRedirects=false", "http.lowSpeedLimit=1", "http.lowSpeedTime=120")
        git = git.with_env(
            GIT_ALLOW_PROTOCOL="https:http" if url.startswith("http") else "file",
            GIT_CONFIG_COUNT="1",
            GIT_CONFIG_KEY_0=f"http.{url}.extraHeader",
            GIT_CONFIG_VALUE_0=f"Authorization: Basic {login}",
            GIT_ASKPASS="",
        )
        try:
            return await git.text(*arguments)
        except GitFailed as error:
            raise self._error_for(error.detail) from None

    def _error_for(self, stderr: str) -> IdkmeshError:
        if re.search(r"\[(remote )?rejected\]", stderr):
            return _PushRejected(stderr, FailureCode.CONFLICT)
        title = self._forge.driver.title
        if _DENIED.search(stderr):
            self._forge.forget_credentials()
            message = f"{title} refused git access to {self._url()}. Grant write access to its contents."
            return IdkmeshError(message, FailureCode.AUTHORIZATION_ERROR)
        if _ABSENT.search(stderr):
            remedy = "Check the name, and that the token or App may see it."
            return IdkmeshError(f"{title} does not have that ({stderr}). {remedy}", FailureCode.NOT_FOUND)
        return Unavailable(f"git did not get through to {self._forge.url} ({stderr}). Try again later.")


class _PushRejected(IdkmeshError):
    """Git or the forge rejected a push."""
