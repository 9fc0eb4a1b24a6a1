"""Checkouts for agents and checks: pooled, reset between uses, and set up from a cache.

Each checkout lives in a reusable folder, a `Slot` of the pool (`pool`). `preparation` resets the slot to a commit
(`reset`), adds the cached result of setup (`setups`) and runs the build. `snapshot` later finds the agent's edits.
Both the reset and the snapshot find changed files without reading them, by comparing hashes of file metadata
(`stamps`).
"""

from idkmesh.execution.workspaces.pool import Workspaces
from idkmesh.execution.workspaces.recipe import Recipe, SetupFailed
from idkmesh.execution.workspaces.workspace import Workspace

__all__ = ["Recipe", "SetupFailed", "Workspace", "Workspaces"]
