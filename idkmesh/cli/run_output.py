"""What a command prints before it starts a delegation, and while it follows one."""

from typing import TYPE_CHECKING

from idkmesh.cli.terminal import notice, say

if TYPE_CHECKING:
    from idkmesh.domain.delegation import Delegation
    from idkmesh.service.delegations.tasks import PinnedSource
    from idkmesh.service.installation import Installation


async def print_notices(installation: "Installation", pinned: "PinnedSource") -> None:
    from idkmesh.service.admin.environment import connection_warnings

    for message in (*await pinned.notices(), *connection_warnings(installation, pinned.repository.root)):
        notice(message)


async def follow_and_present(
    installation: "Installation",
    d: "Delegation",
    *,
    json: bool,
    detach: bool = False,
    timeout: float | None = None,
    after: int = 0,
) -> int:
    """Follow a delegation unless `detach` is set, print the result, and return the exit code."""
    from idkmesh.cli.follow import follow
    from idkmesh.cli.present import EXIT_CODES, TIMED_OUT, present
    from idkmesh.service.delegations.progress import progress_of
    from idkmesh.service.delegations.views import refreshed
    from idkmesh.service.delegations.watch import is_idle

    if detach:
        present(d, json=json, brief=True)
        return 0
    if d.request.race and not d.won_race:
        from idkmesh.cli.groups import follow_race

        d = await follow_race(installation, d, timeout)
    elif not is_idle(d):
        say(f"Following {d.id}", "bold", stderr=True)
        d = await follow(installation, d, timeout, after)
        say("", stderr=True)
    d, merge = await refreshed(installation, d)
    present(d, json=json, merge=merge, progress=progress_of(installation, d))
    return EXIT_CODES.get(d.state, 0) if is_idle(d) else TIMED_OUT
