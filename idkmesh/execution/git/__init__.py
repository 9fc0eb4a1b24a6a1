"""Git operations on the user's `Repository`, and on idkmesh's `Mirror` of it, which stores all work."""

from idkmesh.execution.git.diffs import FileChange
from idkmesh.execution.git.mirror import Mirror
from idkmesh.execution.git.repository import GitUser, Repository

__all__ = ["FileChange", "GitUser", "Mirror", "Repository"]
