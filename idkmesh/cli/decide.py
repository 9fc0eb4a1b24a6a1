"""The decision commands, built from the decision table. Each reports whether the decision was accepted."""

from collections.abc import Callable, Iterator
from inspect import Parameter, Signature
from typing import TYPE_CHECKING, Annotated, Any

import typer

from idkmesh.cli.harmless_rule import offer_rule_if_opened
from idkmesh.cli.options import Id, Json
from idkmesh.cli.terminal import notice, print_json, say
from idkmesh.domain.codes import Action
from idkmesh.policy.decision_table import options_of, verbs

if TYPE_CHECKING:
    from idkmesh.service.delegations.decisions import DecisionRequest

Subject = Annotated[str | None, typer.Option(metavar="DIGEST", help="The candidate that you saw.")]
PrintSignal = Annotated[
    bool,
    typer.Option(
        "--print-signal", help="Only print the signed JSON, to send as `decide` in Temporal's Web UI."
    ),
]


def command_for(verb: str) -> Callable[..., None]:
    """Build the function for one verb. Typer reads the arguments and help from its signature and docstring."""

    def command(delegation: str, subject: str | None, print_signal: bool, json: bool, **given: Any) -> None:
        from idkmesh.service.delegations.decisions import DecisionRequest

        text, typed = given.get("text"), {}
        for option in options_of(verb):
            if (value := given[option.name]) is not None and value is not False:
                typed[option.flag] = str(value)
                text = value if option.takes_text else text
        _decide(delegation, DecisionRequest.from_command(verb, typed, text, subject), print_signal, json)

    command.__doc__ = verbs()[verb].help
    vars(command).update(__signature__=Signature(list(_parameters(verb))))
    command.__annotations__ = {}
    return command


def _parameters(verb: str) -> Iterator[Parameter]:
    def parameter(name: str, annotation: object, default: object = Parameter.empty) -> Parameter:
        return Parameter(name, Parameter.KEYWORD_ONLY, annotation=annotation, default=default)

    yield parameter("delegation", Id)
    if (text := verbs()[verb].text) and text.required:
        yield parameter("text", Annotated[str, typer.Argument(metavar=text.metavar)])
    elif text:
        argument = typer.Argument(metavar=text.metavar, show_default=False)
        yield parameter("text", Annotated[str | None, argument], None)
    yield parameter("subject", Subject, None)
    for option in options_of(verb):
        declared = typer.Option(option.flag, metavar=option.metavar, help=option.help)
        kind = str if option.takes_text else option.kind
        if kind is bool:
            yield parameter(option.name, Annotated[bool, declared], False)
        else:
            yield parameter(option.name, Annotated[kind | None, declared], None)
    yield parameter("print_signal", PrintSignal, False)
    yield parameter("json", Json, False)


def _decide(prefix: str, request: "DecisionRequest", print_signal: bool, json: bool) -> None:
    import asyncio

    from idkmesh.cli.present import present, print_approval
    from idkmesh.service.delegations import decisions
    from idkmesh.service.delegations.merges import preview_merge
    from idkmesh.service.installation import Installation

    installation = Installation()
    d = installation.find(prefix)
    request = asyncio.run(decisions.prepare(installation, d, request, is_owner=True))
    signal = decisions.sign(installation, d, request)
    if print_signal:
        from idkmesh.store.encryption import Cipher
        from idkmesh.store.printed_signals import printable

        print_json(printable(signal, Cipher(installation.home, installation.artifacts)))
        return notice(f"In Temporal's Web UI, send this to the workflow {d.id} as the signal `decide`.")
    before, d = d, asyncio.run(decisions.send(installation, d, signal))
    say(f"Accepted: {request.action.replace('_', ' ')}.", "green", stderr=json)
    if signal.message.action is Action.APPROVE and not json:
        print_approval(d)
    elif signal.message.action in (Action.REJECT, Action.CANCEL) and d.made_branches:
        notice(
            f"The branch {list(d.made_branches)[-1]} is left as it is. Delete it with git if you do not need it."
        )
    if not json:
        offer_rule_if_opened(before, d)
    if request.action is Action.TELL and not d.undelivered:
        say(f"Message {len(d.messages)} is delivered.", stderr=json)
    # Warn about merge problems here too, since the user may have approved without running `show`.
    merge = asyncio.run(preview_merge(installation, d)) if signal.message.action is Action.APPROVE else None
    present(d, json=json, merge=merge, brief=True)
    if signal.message.action is Action.APPROVE and not (d.branch or d.request.step):
        raise typer.Exit(1)
    return None
