"""Makes the commit that a person approves, if its message was edited or it must be signed."""

import asyncio
import os
import subprocess

from idkmesh.domain.errors import Refused
from idkmesh.execution.git.objects import Objects
from idkmesh.execution.git.process import Git
from idkmesh.execution.git.repository import Repository

# Long enough to type a passphrase or touch a hardware key.
_SIGNING_SECONDS = 100
_IDENTITY = ("AUTHOR_NAME", "AUTHOR_EMAIL", "AUTHOR_DATE", "COMMITTER_NAME", "COMMITTER_EMAIL")


async def signs_commits(repository: Repository) -> bool:
    return (await repository.git("config", "--type=bool", "commit.gpgSign", ok=(0, 1))).strip() == b"true"


async def is_signed(git: Git, commit: str) -> bool:
    return b"\ngpgsig" in (await git("cat-file", "commit", commit)).partition(b"\n\n")[0]


async def message_of(objects: Objects, commit: str) -> str:
    return (await objects.git("log", "-1", "--format=%B", commit, "--")).decode(errors="replace").strip()


async def differs_only_in_words(objects: Objects, one: str, other: str) -> bool:
    """Whether two commits have the same tree, and parents that are the same or that differ only in words too."""
    shapes = await objects.git.text("log", "--no-walk", "--format=%T %P", one, other, "--")
    if len(distinct := set(shapes.split("\n"))) == 1:
        return True
    (tree, *parents), (other_tree, *other_parents) = map(str.split, distinct)
    is_alike = tree == other_tree and len(parents) == len(other_parents) == 1
    return is_alike and await differs_only_in_words(objects, parents[0], other_parents[0])


async def signed_parent(objects: Objects, base: str, commit: str, signer: Repository) -> str | None:
    """Sign the commits between `base` and `commit`, and return the last. None unless they form a simple series."""
    rows = (await objects.git.text("rev-list", "--reverse", "--parents", commit, f"^{base}", "--")).split(
        "\n"
    )
    if any(len(row.split()) != 2 for row in rows):
        return None
    parent = None
    for each in (row.split()[0] for row in rows[:-1]):
        parent = await reworded(objects, each, await message_of(objects, each), signer, parent)
    return parent


async def reworded(
    objects: Objects, commit: str, message: str, signer: Repository | None, new_parent: str | None = None
) -> str:
    """A copy of the commit with another message, signed as the git configuration of `signer` says, if one is given."""
    layout = "%x00".join(("%an", "%ae", "%aI", "%cn", "%ce", "%P", "%T"))
    *identity, parents, tree = (
        await objects.git.text("log", "-1", f"--format={layout}", commit, "--")
    ).split("\0")
    env = {f"GIT_{name}": value for name, value in zip(_IDENTITY, identity, strict=True)}
    with objects.scratch() as scratch:
        (scratch / "message").write_text(f"{message.strip()}\n", encoding="utf-8")
        parent_options = (part for parent in (new_parent or parents).split() for part in ("-p", parent))
        command = ("commit-tree", *parent_options, "-F", str(scratch / "message"), tree)
        if not signer:
            return await objects.git.with_env(**env).text(*command)
        # A forge accepts a signature only from the commit's committer.
        if user := await signer.identity():
            env |= {"GIT_COMMITTER_NAME": user.name, "GIT_COMMITTER_EMAIL": user.email}
        # Git runs with the user's configuration, but writes the commit to the mirror.
        git = signer.git.with_env(GIT_OBJECT_DIRECTORY=objects.private, **env)
        return await asyncio.to_thread(_sign, git.with_config("i18n.commitEncoding=UTF-8"), command)


def _sign(git: Git, command: tuple[str, ...]) -> str:
    """Run `commit-tree -S` in this process's session, so that the signing program can ask for a passphrase."""
    env = {**git.env, **({"GPG_TTY": os.ttyname(0)} if os.isatty(0) and "GPG_TTY" not in git.env else {})}
    arguments = ("git", "-C", str(git.folder), *git.options, command[0], "-S", *command[1:])
    try:
        done = subprocess.run(arguments, env=env, capture_output=True, timeout=_SIGNING_SECONDS, check=False)
        cause = " ".join(done.stderr.decode(errors="replace").split())[:500]
    except subprocess.TimeoutExpired:
        cause = "the signing program did not answer"
    else:
        if not done.returncode:
            return done.stdout.decode().strip()
    raise Refused(
        f"Nothing was approved. Your git configuration signs commits, and signing failed: {cause}. "
        "Approve again from a terminal in which `git commit` works."
    )
