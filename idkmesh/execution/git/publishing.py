"""Builds the commit that puts a candidate on a pull request's branch, to which others may have pushed."""

from collections.abc import Callable

from idkmesh.domain.work import Author
from idkmesh.execution.git.commits import IDKMESH
from idkmesh.execution.git.mirror import Mirror
from idkmesh.execution.git.rebasing import is_ancestor

_IDENTITY_VARIABLES = (
    "AUTHOR_NAME",
    "AUTHOR_EMAIL",
    "AUTHOR_DATE",
    "COMMITTER_NAME",
    "COMMITTER_EMAIL",
    "COMMITTER_DATE",
)


async def on_top_of(
    mirror: Mirror,
    commit: str,
    base: str,
    head: str,
    reword: Callable[[str], str],
    author: Author | None = None,
) -> str:
    """Make a commit with exactly the files of `commit`, that descends from both `head` and `base`.

    Repeated calls give the same commit. The result is `commit` itself if its parent is `head` and `reword` keeps its
    message. A candidate's earlier commits are never included: nobody has verified them, and a secret that a later
    commit removed would leak. `author` replaces idkmesh's own placeholder address, which no account has.
    """
    git, tree = mirror.objects.git, await mirror.tree_of(commit)
    has_base = await is_ancestor(mirror, base, head)
    if has_base and tree == await mirror.tree_of(head):
        return head
    layout = "%x00".join(("%an", "%ae", "%aI", "%cn", "%ce", "%cI", "%P", "%B"))
    described = await git("log", "-1", f"--format={layout}", commit, "--")
    *details, parents, message = described.decode(errors="replace").split("\0", 7)
    if author and IDKMESH.email in details:
        details[0:2] = details[3:5] = author.name, author.email
    elif parents == head and reword(message) == message:
        return commit
    git = git.with_env(
        **{f"GIT_{name}": value for name, value in zip(_IDENTITY_VARIABLES, details, strict=True)}
    )
    parent_options = ("-p", head) if has_base else ("-p", head, "-p", base)
    return await git.text(
        "commit-tree", *parent_options, tree, stdin=reword(message).strip().encode() + b"\n"
    )
