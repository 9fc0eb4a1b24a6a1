"""The chaos run's plans: a planner, six steps, one repair and one conflict, as in `tests/support/plans.py`."""

from collections import Counter

from idkmesh.domain.delegation import Delegation
from tests.support.mesh import FIX, Mesh
from tests.support.plans import RESOLVE, RUNS, SIX_STEPS
from tests.support.repos import git

# The start of the scripted agent's work. It exits if the run belongs to a plan.
AGENT = f"""case "$IDKMESH_DUTY:$IDKMESH_STEP:$TASK" in
  plan:*) echo '{SIX_STEPS}' > $IDKMESH_PLAN; exit;;
  change::*"conflict markers in"*) {RESOLVE}; exit;;
  change::*) ;;
  *:a:*) {FIX};;
  *:c:*"not accepted"*) echo true > tests/c.sh;;
  *:c:*) mkdir -p tests; echo false > tests/c.sh;;
  *:[de]:*) echo $IDKMESH_STEP > NEWS.txt;;
esac
[ -z "$IDKMESH_STEP" ] || {{ echo $IDKMESH_STEP > $IDKMESH_STEP.step; exit; }}
"""


def excess_runs(d: Delegation, started: Counter[str], hit: Counter[str]) -> int:
    """How many more agents were started for the steps than their work and the kills explain."""
    records = d.plan_progress.records
    duplicates = len(records) - len({record.key for record in records})
    return duplicates + sum(max(0, started[r.delegation] - RUNS[r.key] - hit[r.delegation]) for r in records)


def is_whole(mesh: Mesh, branch: str) -> bool:
    """Whether the branch has a commit for each step, every step's file, and both sides of the conflict."""
    commits = git(mesh.repo, "rev-list", f"HEAD..{branch}").split()
    files = git(mesh.repo, "ls-tree", "--name-only", branch).split()
    has_every_step = len(commits) == len(RUNS) and all(f"{key}.step" in files for key in RUNS)
    return has_every_step and sorted(git(mesh.repo, "show", f"{branch}:NEWS.txt").split()) == ["d", "e"]
