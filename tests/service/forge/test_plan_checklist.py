"""An issue that is done in steps."""

import pytest

from tests.e2e.test_plans import CHECK, WRITE, plan_text


@pytest.mark.long
def test_a_plan_is_a_checklist_in_the_status_comment_and_ends_as_one_pull_request(scenario):
    mesh = scenario.mesh
    script = f"""case $IDKMESH_DUTY:$IDKMESH_STEP:$TASK in plan:*) echo '{plan_text(a="", b="a")}' > $IDKMESH_PLAN;;
        *:b:*Blue*) {WRITE};; *:b:*) echo 'Which colour?' > $IDKMESH_QUESTION;; *) {WRITE};; esac"""
    scenario.configure(script, mesh.agent(script, "planner", duties=["plan"]))
    scenario.repo.push("main", {"idkmesh.toml": CHECK})
    issue = scenario.repo.open_issue("Write the parts", "Two of them.")
    issue.comment("/idkmesh run --plan")
    scenario.says(issue, "- [ ] `b: Write part b` after `a`", "/idkmesh approve --plan")
    scenario.passes(8)
    issue.comment("/idkmesh approve --plan")
    scenario.says(issue, "- [x] `a: Write part a`", "Which colour?")
    scenario.passes(8)
    issue.comment("/idkmesh answer Blue")
    pull = scenario.approve(issue, runs=2)
    assert "- [x] `b: Write part b`" in pull.body
    pull.merge()
    assert scenario.repo.read("b.step") == "b sees a.step"
