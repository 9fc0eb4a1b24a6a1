"""One task through orkestra-runtime with its fake agents.

Its own `run` command always plans three tasks, which would make the comparison unfair to it.
"""

import asyncio
import sys
from pathlib import Path

from orkestra.app import build_app
from orkestra.schemas.common import RunState, TaskKind
from orkestra.schemas.task import Assignment, TaskSpec


async def one_task():
    app = build_app(Path.cwd(), offline=True)
    run = app.store.create_run("bench")
    app.store.set_run_git(run, *await app.workspaces.start_run(run))
    fix = {"description": "FAKE:write:value.txt:right", "acceptance": ["grep -qx right value.txt"]}
    task = TaskSpec(key="fix", title="Fix the value", kind=TaskKind.IMPLEMENT, **fix)
    app.store.add_task(run, task, Assignment(primary="one", reviewers=["two"]))
    return await app.orchestrator.execute(run)


sys.exit(asyncio.run(one_task()) is not RunState.COMPLETE)
