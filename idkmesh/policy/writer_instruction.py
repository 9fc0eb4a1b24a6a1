"""What a writer of acceptance tests is told. The benchmark's model-written tests follow this wording."""

from idkmesh.domain.delegation import Delegation
from idkmesh.domain.jobs import Instruction

GOAL = (
    "Write acceptance tests for the task. Do not do the task. Another agent is making the change and will"
    " never see your tests, which decide whether its change is done."
)
RULES = (
    "Put the tests in new files, where the project's checks will find them. Change no existing file.",
    "Test behaviour through the public interface only. Use no name that neither the task nor the existing"
    " code gives, and require nothing that a correct change could do another way, such as the wording of "
    "a message.",
    "Write one test, named for it, for each thing that the task asks for, including what it asks for in "
    "passing.",
    "A change may special-case the task's examples. So give each test several inputs that the task does "
    "not list, on both sides of each boundary, each as a case of its own.",
    "Each of those tests must fail now, for the reason that the task gives. Run them to see that they do.",
    "Keep guards apart, with `guard` in their names. A guard passes now, and holds nearby behaviour that "
    "is plainly intended and that a careless change could break.",
    "Do not skip tests, mock the code under test or read its source. A skipped test counts for nothing.",
    "If the task cannot be tested, write no test, and say why in your closing words.",
)


def writer_instruction(writer: Delegation) -> Instruction:
    checks = (
        f"The project's check `{name}` runs `{check.run}`."
        for name, check in writer.policy.checks.items()
        if not check.lint
    )
    return Instruction(words=writer.request.work.text, goal=GOAL, verification=(*RULES, *checks))
