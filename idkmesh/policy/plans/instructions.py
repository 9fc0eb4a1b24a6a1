"""What the agents of a plan are told: the planner, a step's agent, and the agent that resolves a conflict."""

from idkmesh.domain.delegation import Delegation
from idkmesh.domain.evidence import shortened
from idkmesh.domain.jobs import Instruction
from idkmesh.domain.plans import MAX_STEPS, PlanStep
from idkmesh.policy.plans.reading import JSON_FORM, as_checklist

_TASK_BYTES = 30_000
_PLAN = (
    "Read this repository, and split the task into steps that other agents will carry out. Do not do the task: "
    "nothing that you change is kept."
)
_RULES_OF_A_PLAN = (
    f"The plan is JSON, with no other fields than these: {JSON_FORM}",
    f"Use as few steps as the task needs, and at most {MAX_STEPS}. A small model should manage each in one sitting.",
    "A step's agent knows nothing of what you have read. In `body`, name the files, and the exact names and "
    "signatures that other steps rely on. In `done`, say what must be true afterwards, in a way that a test can show.",
    "`after` lists the keys of the steps whose changes the step needs. Steps that need none of each other's changes "
    "run at the same time, so they should not edit the same lines.",
    "The project's checks must pass after each step, so keep a change and its tests in one step.",
)


def planner_instruction(d: Delegation, words: str) -> Instruction:
    assert d.plan_progress
    earlier = d.plan_progress.plan
    refused = (f"The person wants another plan than this one:\n\n{as_checklist(earlier)}",) if earlier else ()
    return Instruction(
        words=words, goal=_PLAN, context=(*refused, *d.plan.context), verification=_RULES_OF_A_PLAN
    )


def body_of(step: PlanStep) -> str:
    return "\n\n".join(filter(None, (step.body, step.done and f"Done when: {step.done}")))


def context_of_step(whole: Delegation, step: PlanStep) -> str:
    assert whole.plan_progress
    task = shortened("\n\n".join((whole.request.work.text, *whole.notes)), _TASK_BYTES)
    built_on = ", ".join(each.title for each in whole.plan_progress.steps if each.key in step.after)
    earlier = f" The files already have the changes of the steps before it ({built_on})." if built_on else ""
    return (
        f"Your task is one of {len(whole.plan_progress.steps)} steps of a larger task, and other agents do the "
        f"other steps.{earlier} For background only, the larger task is:\n\n{task}"
    )


def adapted(d: Delegation, instruction: Instruction) -> Instruction:
    """The ordinary instruction, changed for a step or for a change that was merged from several."""
    link, merged = d.request.step, d.merged_parts
    titles = "\n".join(f"- {part.title}" for part in merged.parts) if merged else ""
    if merged and d.resolves_conflicts:
        has_markers = all(run.candidate != d.plan.start_from for run in d.runs)
        job = (
            f"Resolve the conflict markers in: {', '.join(merged.conflicts)}\n"
            "A file in this list without markers is binary, or one of the changes deleted or moved it."
            if has_markers
            else "An earlier run has worked on their conflicts. Make the changes pass together."
        )
        goal = (
            f"These changes were made separately, and merged into the files:\n\n{titles}\n\n{job}\n"
            "Keep what each change does, and change nothing else. You need not commit."
        )
        # A step's own work gets a run of its own afterwards.
        words = "Resolve the conflicts between the earlier steps of a plan." if link else instruction.words
        return instruction.model_copy(update={"words": words, "goal": goal})
    about = f"The change in the files was merged from these parts, which passed separately:\n\n{titles}"
    return instruction.model_copy(update={"context": (link.context if link else about, *instruction.context)})
