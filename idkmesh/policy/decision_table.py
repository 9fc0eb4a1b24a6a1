"""Every decision that a person can make, as one table.

The command line, the HTTP API, the Control Tower and a forge's comment commands are all built from it.

- To add a decision: add an `Action`, write its guard in `lifecycle/decision_guards.py`, and add a row here. If it
  does more than move to the guard's state, add that to `lifecycle/decisions.py`.
- To add an option: list it in its row, add a field of that name to `signed.Decision`, and read it in the guard.

`tests/policy/test_decision_table.py` reports what is missing. Every command imports this module, so neither it nor
`lifecycle/decision_guards.py` may import pydantic.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, NamedTuple

from idkmesh.domain.codes import Action, Role
from idkmesh.domain.errors import UsageError
from idkmesh.policy.lifecycle import decision_guards
from idkmesh.policy.plans import guards as plan_guards

if TYPE_CHECKING:
    from idkmesh.domain.delegation import Delegation
    from idkmesh.domain.signed import Decision

OptionValue = bool | int | float | str


class Option(NamedTuple):
    """`--some-name` on the command line and in comments; `some_name` in the API and in the signed decision."""

    name: str
    help: str
    kind: type[OptionValue] = bool
    metavar: str | None = None
    """The value's placeholder in `--help`.

    A boolean option with a placeholder is followed by the decision's text.
    """

    @property
    def flag(self) -> str:
        return f"--{self.name.replace('_', '-')}"

    @property
    def takes_text(self) -> bool:
        return self.kind is bool and self.metavar is not None

    def parse(self, typed: str) -> OptionValue:
        """Convert the text that a person typed in a comment or a form to the option's value."""
        try:
            return True if self.kind is bool else self.kind(typed)
        except ValueError:
            raise UsageError(f"{self.flag} needs a {'whole ' * (self.kind is int)}number") from None


class Text(NamedTuple):
    """The free-text argument that follows a decision's verb."""

    metavar: str
    required: bool = True


class Choice(NamedTuple):
    """One way to offer a decision: a button on a page, a key in `review`, and a suggested command."""

    name: str
    label: str
    command: str
    """The command, without `idkmesh` and the id. The button and the key send the same flags."""
    does: str
    menu: str | None = None
    """The choice's menu entry in `review`, with its key in brackets."""
    asks: str | None = None
    needs_text: bool = False
    is_drastic: bool = False
    """Whether the choice is offered last and styled as a warning."""
    values: Mapping[str, str | None] = {}
    """What a form's fields start with, by option name. None leaves a field out."""

    @property
    def action(self) -> Action:
        verb, *words = self.command.split()
        return action_for(verb, words)

    @property
    def switches(self) -> list[Option]:
        named = (option for option in DECISIONS[self.action].options if option.flag in self.command.split())
        return [option for option in named if option.kind is bool]

    @property
    def inputs(self) -> list[Option]:
        """The options whose values a form asks for."""
        return [
            option
            for option in DECISIONS[self.action].options
            if option.kind is not bool
            and (option != RUN or RUN.flag in self.command.split())
            and self.values.get(option.name, "") is not None
        ]


class DecisionSpec(NamedTuple):
    """Who may make a decision, when it fits, and how it is asked for."""

    roles: tuple[Role, ...]
    guard: Callable[[Delegation, Decision], decision_guards.Transition]
    """Checks the decision against the delegation.

    Returns the transition, or raises `Refused` with the reason.
    """
    verb: str | None
    """The command's name, or None for a decision that only its own hand-written command can make."""
    help: str
    selector: str | None = None
    """If two decisions share a verb, the name of the flag that selects this one."""
    text: Text | None = None
    options: tuple[Option, ...] = ()
    choices: tuple[Choice, ...] = ()
    needs_current_view: bool = True
    """Whether the decision is refused if the delegation has changed since the person read it."""
    judges_candidate: bool = False
    """Whether the person must name a candidate with `--subject` once several have been shown."""
    waits_for_result: bool = False
    """Whether the caller waits for the work that the decision starts. Set only where that work is quick."""


REFRESH_POLICY = Option("refresh_policy", "Read idkmesh.toml again, and judge any candidate by it.")
RUN = Option("run", "Go back to the Nth run's candidate.", int, "N")
MESSAGE = Option("message", "The commit message.", str, "TEXT")
BRANCH = Option("branch", "The branch to make.", str, "NAME")
BUDGET = Option("budget", "A new budget for the whole plan, in dollars.", float, "DOLLARS")

# The order of the rows is the order in which choices are offered.
DECISIONS: Mapping[Action, DecisionSpec] = {
    Action.APPROVE: DecisionSpec(
        roles=(Role.REVIEWER,),
        guard=decision_guards.approve,
        verb="approve",
        help="Accept the verified candidate, and make a branch for it: idkmesh/ID by default.",
        options=(
            Option("override", "Take an unverified candidate.", metavar="REASON"),
            Option("test_changes", "Take a candidate whose only doubt is its edits to existing tests."),
            *(RUN, MESSAGE, BRANCH),
        ),
        choices=(
            Choice("approve", "Approve", "approve", "put it on a branch; nothing is merged", "[a]pprove"),
            Choice(
                "approve_run",
                "Approve the earlier run",
                "approve --run 1",
                "put the earlier, verified candidate on a branch",
                "approve the earlier r[u]n",
            ),
            Choice("remake", "Make the branch again", "approve", "make its deleted branch again"),
            Choice(
                "test_changes",
                "Approve with its test changes",
                "approve --test-changes",
                "agree to its edits to existing tests, and put it on a branch",
                "approve its t[e]st changes",
            ),
            Choice(
                "override",
                "Approve unverified",
                'approve --override "WHY"',
                "take it unverified, with your reason on record",
                "[o]verride and approve",
                asks="Why take it unverified?",
                needs_text=True,
                is_drastic=True,
            ),
        ),
        judges_candidate=True,
        waits_for_result=True,
    ),
    Action.OPEN_GATE: DecisionSpec(
        roles=(Role.REVIEWER,),
        guard=decision_guards.open_gate,
        verb="approve",
        selector="gate",
        help="Open the pending gate instead.",
        choices=(
            Choice(
                "open_gate",
                "Open the gate",
                "approve --gate",
                "let this work go on; it approves no change",
                "open the [g]ate",
            ),
        ),
        judges_candidate=True,
    ),
    Action.APPROVE_PLAN: DecisionSpec(
        roles=(Role.REVIEWER,),
        guard=plan_guards.approve_plan,
        verb="approve",
        selector="plan",
        help="Start the steps of the pending plan instead.",
        options=(BUDGET,),
        choices=(
            Choice(
                "approve_plan", "Approve the plan", "approve --plan", "start its steps", "e[x]ecute the plan"
            ),
        ),
    ),
    Action.PLAN: DecisionSpec(
        roles=(Role.DISPATCHER, Role.REVIEWER),
        guard=plan_guards.ask_for_plan,
        verb="plan",
        help="Have an agent split a blocked task into steps, or propose another plan.",
        text=Text("WISHES", required=False),
        choices=(
            Choice(
                "plan",
                "Ask for a plan",
                "plan",
                "have an agent split the task into steps, for you to approve",
                "[h]ave it split",
                asks="What should the plan take into account? (optional)",
            ),
        ),
    ),
    Action.EDIT_PLAN: DecisionSpec(
        roles=(Role.REVIEWER,),
        guard=plan_guards.edit_plan,
        verb="edit-plan",
        help="Replace a plan that waits for you.",
        text=Text("PLAN"),
        choices=(
            Choice(
                "edit_plan",
                "Edit the plan",
                'edit-plan "PLAN"',
                "replace the plan; nothing starts until you approve it",
                asks="The plan, as a checklist or as JSON",
                needs_text=True,
            ),
        ),
    ),
    Action.ANSWER: DecisionSpec(
        roles=(Role.PROPOSER, Role.DISPATCHER, Role.REVIEWER),
        guard=decision_guards.answer,
        verb="answer",
        help="Answer an agent's question.",
        text=Text("TEXT"),
        choices=(
            Choice(
                "answer",
                "Send answer",
                'answer "YOUR ANSWER"',
                "let the agent go on",
                "a[n]swer",
                asks="Your answer",
                needs_text=True,
            ),
        ),
    ),
    Action.RECONCILE: DecisionSpec(
        roles=(Role.DISPATCHER,),
        guard=decision_guards.reconcile,
        verb="reconcile",
        help="Settle a run whose outcome is unknown.",
        options=(Option("stopped", "You saw for yourself that it is not running."),),
        choices=(
            Choice("reconcile", "Ask again", "reconcile", "ask now what became of the run", "re[c]oncile"),
            Choice("stopped", "It has stopped", "reconcile --stopped", "only if you saw that it has stopped"),
        ),
        waits_for_result=True,
    ),
    Action.STRIKE: DecisionSpec(
        roles=(Role.REVIEWER,),
        guard=decision_guards.strike,
        verb="strike",
        help="Strike a wrong acceptance test, and judge the candidate again.",
        text=Text("TEST"),
        choices=(
            Choice(
                "strike",
                "Strike a test",
                'strike "TEST"',
                "stop counting a wrong acceptance test, and judge again at no cost",
                "stri[k]e a test",
                asks="Which test, case or file?",
                needs_text=True,
            ),
        ),
    ),
    Action.ADD_TESTS: DecisionSpec(
        roles=(Role.REVIEWER,),
        guard=decision_guards.add_tests,
        verb="add-tests",
        help="Add the passing acceptance tests to the candidate, and verify that.",
        choices=(
            Choice(
                "add_tests",
                "Add the acceptance tests",
                "add-tests",
                "add the passing acceptance tests to the change, and verify that at no cost",
                "[i]nclude the acceptance tests",
            ),
        ),
    ),
    Action.REVISE: DecisionSpec(
        roles=(Role.REVIEWER,),
        guard=decision_guards.revise,
        verb="revise",
        help="Ask for another run, starting from the last candidate.",
        text=Text("TEXT"),
        choices=(
            Choice(
                "revise",
                "Revise",
                'revise "WHAT TO CHANGE"',
                "ask for another run",
                "re[v]ise",
                asks="What should change?",
                needs_text=True,
            ),
        ),
        judges_candidate=True,
    ),
    Action.RETRY: DecisionSpec(
        roles=(Role.DISPATCHER,),
        guard=decision_guards.retry,
        verb="retry",
        help="Go on after you fixed what blocked a delegation.",
        options=(REFRESH_POLICY, RUN, BUDGET),
        choices=(
            Choice("retry", "Retry", "retry", "try again, with config.toml as it is now", "re[t]ry"),
            Choice(
                "refresh",
                "Refresh the policy",
                "retry --refresh-policy",
                "go on under idkmesh.toml as it is now",
                "refresh the [p]olicy",
            ),
            Choice(
                "go_back",
                "Go back to the earlier run",
                "retry --run 1",
                "go back to the earlier candidate, and verify it again at no cost",
                "go [b]ack to the earlier run",
            ),
        ),
    ),
    Action.REFRESH: DecisionSpec(
        roles=(Role.DISPATCHER, Role.REVIEWER),
        guard=decision_guards.refresh,
        verb="refresh",
        help="Move the candidate to the current base, and verify it again.",
        choices=(
            Choice("move", "Move to the current base", "refresh", "move it to the current base", "re[f]resh"),
        ),
    ),
    Action.REJECT: DecisionSpec(
        roles=(Role.REVIEWER,),
        guard=decision_guards.reject,
        verb="reject",
        help="Close a delegation that waits for you, and take nothing from it.",
        text=Text("REASON", required=False),
        choices=(
            Choice(
                "reject",
                "Reject",
                "reject",
                "close it, and take nothing",
                "[r]eject",
                asks="Reason (optional)",
                is_drastic=True,
            ),
        ),
        judges_candidate=True,
    ),
    Action.TELL: DecisionSpec(
        roles=(Role.DISPATCHER, Role.REVIEWER),
        guard=decision_guards.tell,
        verb="tell",
        help="Send a message to the agent that is at work.",
        text=Text("TEXT"),
        choices=(
            Choice(
                "tell",
                "Send message",
                'tell "YOUR MESSAGE"',
                "correct the agent, or add to its task",
                asks="Your message to the agent",
                needs_text=True,
            ),
        ),
        needs_current_view=False,
    ),
    Action.STOP: DecisionSpec(
        roles=(Role.DISPATCHER, Role.REVIEWER),
        guard=decision_guards.stop,
        verb="stop",
        help="End the current run, and keep the delegation open with its work so far.",
        choices=(Choice("stop", "Stop the run", "stop", "end this run, and keep its work so far"),),
        needs_current_view=False,
        waits_for_result=True,
    ),
    Action.CANCEL: DecisionSpec(
        roles=(Role.DISPATCHER, Role.REVIEWER),
        guard=decision_guards.cancel,
        verb="cancel",
        help="Stop a delegation, and any agent that works on it.",
        choices=(
            Choice(
                "cancel",
                "Cancel",
                "cancel",
                "stop it, and any agent that works on it",
                "cance[l]",
                is_drastic=True,
            ),
        ),
        needs_current_view=False,
        waits_for_result=True,
    ),
    Action.SUBMIT: DecisionSpec(
        roles=(Role.DISPATCHER, Role.REVIEWER),
        guard=decision_guards.submit,
        verb=None,
        help="Hand in a commit as the next candidate, as `submit` does.",
    ),
}


def transition_of(d: Delegation, decision: Decision) -> decision_guards.Transition:
    """Check the decision against the delegation, and return its transition. Raises `Refused` with the reason."""
    return plan_guards.for_whole(d, decision) or DECISIONS[decision.action].guard(d, decision)


def verbs() -> dict[str, DecisionSpec]:
    """Each verb, with the decision that it makes when no flag picks another."""
    return {spec.verb: spec for spec in DECISIONS.values() if spec.verb and not spec.selector}


def options_of(verb: str) -> list[Option]:
    """All options of a verb, including the flags that select another of its decisions."""
    specs = [spec for spec in DECISIONS.values() if spec.verb == verb]
    selectors = [Option(spec.selector, spec.help) for spec in specs if spec.selector]
    return list(dict.fromkeys([*(option for spec in specs for option in spec.options), *selectors]))


def action_for(verb: str, flags: Collection[str]) -> Action:
    """The decision that a verb makes with these flags. Raises `UsageError` if the flags are of different decisions."""
    given = [option for option in options_of(verb) if option.flag in flags]
    by_selector = {spec.selector: action for action, spec in DECISIONS.items() if spec.verb == verb}
    selector = next((option for option in given if option.name in by_selector), None)
    action = by_selector[selector.name if selector else None]
    for option in given:
        if option != selector and option not in DECISIONS[action].options:
            picked = selector.flag if selector else f"a plain `{verb}`"
            raise UsageError(
                f"{picked} and {option.flag} belong to different decisions. Give them one after the other."
            )
    return action
