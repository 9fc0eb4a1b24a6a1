"""The user's repository, which we read, and our mirror of it, where all work is stored."""

from idkmesh.execution.git.diffs import FileChange
from idkmesh.execution.git.mirror import Mirror
from idkmesh.execution.git.repository import GitUser, Repository

__all__ = ["FileChange", "GitUser", "Mirror", "Repository"]
