"""The commit that carries a candidate to a branch that others may have written to."""

from collections.abc import Callable

from idkmesh.execution.git.mirror import Mirror
from idkmesh.execution.git.rebasing import is_ancestor

_DETAILS = (
    "AUTHOR_NAME",
    "AUTHOR_EMAIL",
    "AUTHOR_DATE",
    "COMMITTER_NAME",
    "COMMITTER_EMAIL",
    "COMMITTER_DATE",
)


async def on_top_of(mirror: Mirror, commit: str, base: str, head: str, reword: Callable[[str], str]) -> str:
    """A descendant of `head` and `base` with exactly the tree of `commit`; the same one each time.

    It is `commit` itself if that is one step from `head` and its message can stay. Earlier commits of a
    candidate never go along: nobody has verified them, and a secret that a later one removed would leak.
    """
    git, tree = mirror.objects.git, await mirror.tree_of(commit)
    has_base = await is_ancestor(mirror, base, head)
    if has_base and tree == await mirror.tree_of(head):
        return head
    layout = "%x00".join(("%an", "%ae", "%aI", "%cn", "%ce", "%cI", "%P", "%B"))
    described = await git("log", "-1", f"--format={layout}", commit, "--")
    *details, parents, message = described.decode(errors="replace").split("\0", 7)
    if parents == head and reword(message) == message:
        return commit
    git = git.with_env(**{f"GIT_{name}": value for name, value in zip(_DETAILS, details, strict=True)})
    lineage = ("-p", head) if has_base else ("-p", head, "-p", base)
    return await git.text("commit-tree", *lineage, tree, stdin=reword(message).strip().encode() + b"\n")
