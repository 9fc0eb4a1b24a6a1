"""Builds the instruction that an agent is given."""

from idkmesh.domain.codes import Duty
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.jobs import Instruction
from idkmesh.policy.commit_message import HOW_TO_WRITE
from idkmesh.policy.endings import HOW_TO_END
from idkmesh.policy.plans import instructions
from idkmesh.policy.writer_instruction import writer_instruction

_ANSWER = (
    "Answer the question, or investigate what it asks. Read and run whatever you need. Nothing that you change "
    "is kept. Your closing words are the answer, so make them complete, and name the files that they rest on."
)


def instruction_for(delegation: Delegation) -> Instruction:
    instruction = _for_duty(delegation)
    if delegation.request.step or delegation.merged_parts:
        instruction = instructions.adapted(delegation, instruction)
    context = list(instruction.context)
    if folder := delegation.source.folder:
        context.append(
            f"The task was given in the folder `{folder}` of this repository. Its paths may start from there."
        )
    if missing := delegation.request.work.missing_images:
        listed = "".join(f"\n- {each.url}: {each.why}" for each in missing)
        context.append(
            f"These images of the issue are not attached. If you need one, say so and do not guess.{listed}"
        )
    return instruction.model_copy(update={"context": tuple(context)})


def _for_duty(delegation: Delegation) -> Instruction:
    if delegation.request.duty is Duty.TESTS:
        return writer_instruction(delegation)
    words = "\n\n".join((delegation.request.work.text, *delegation.notes))
    if delegation.duty is Duty.PLAN:
        return instructions.planner_instruction(delegation, words)
    if delegation.request.work.is_question:
        return Instruction(words=words, goal=_ANSWER, context=delegation.plan.context)
    policy, baseline = delegation.policy, delegation.baseline
    is_revision = delegation.origin and (delegation.notes or not delegation.request.step)
    goal = "Revise the change that is already in the files" if is_revision else "Change the files"
    skipped = {check.name for check in baseline.checks if check.skipped} if baseline else set()
    is_measured = baseline and not baseline.provisional
    plan = [
        f"`{check.run}` must pass{'' if is_measured or not check.lint else ', if it passed before your change'}."
        for name, check in policy.checks.items()
        if name not in skipped
    ]
    if baseline and baseline.failing:
        duty = (
            "you may leave them"
            if delegation.request.ignore_failing
            else "they must pass too if the task or your change concerns them"
        )
        red = "are probably red" if baseline.provisional else "are red"
        plan.append(f"These {red} before your change, and {duty}: {', '.join(baseline.failing[:20])}")
    if plan:
        plan.append(
            "If the task changes behaviour, add a test that fails without your change and passes with it. "
            "The test must call the real code through its public interface: do not mock the part that you "
            "change, and do not search the source text."
        )
        plan.append(
            "Solve the general case. These are detected: special cases for the values in the task or the "
            "tests, silenced checks or errors, and weakened, removed or reconfigured existing tests."
        )
    if policy.policy.protected:
        plan.append(f"Do not change: {', '.join(policy.policy.protected_paths)}")
    if policy.policy.allowed:
        plan.append(f"Change only: {', '.join(policy.policy.allowed)}")
    return Instruction(
        words=words,
        goal=f"{goal} of this repository so that the task is done, and nothing more. You need not commit. "
        + f"{HOW_TO_WRITE} {HOW_TO_END}",
        context=delegation.plan.context,
        verification=tuple(plan),
    )


def as_text(instruction: Instruction) -> str:
    parts = {
        "Task, in the person's own words": instruction.words,
        "Goal, as inferred by idkmesh": instruction.goal,
        "Added context": "\n\n".join(instruction.context),
        "Verification plan": "\n".join(f"- {line}" for line in instruction.verification),
    }
    return "\n".join(f"# {heading}\n\n{text}\n" for heading, text in parts.items() if text)
