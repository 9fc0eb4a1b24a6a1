"""A person's signals. Each returns once it is accepted or refused, and says which."""

from typing import Annotated, Any

import typer

from idkmesh.cli.options import Id, Json
from idkmesh.cli.terminal import notice, print_json, say
from idkmesh.domain.errors import UsageError

Subject = Annotated[str | None, typer.Option(metavar="DIGEST", help="The candidate that you saw.")]
PrintSignal = Annotated[
    bool,
    typer.Option(
        "--print-signal", help="Only print the signed JSON, to send as `decide` in Temporal's Web UI."
    ),
]
Words = Annotated[str, typer.Argument(metavar="TEXT")]


def approve(
    delegation: Id,
    subject: Subject = None,
    override: Annotated[
        str | None, typer.Option(metavar="REASON", help="Take an unverified candidate.")
    ] = None,
    gate: Annotated[bool, typer.Option("--gate", help="Open the pending gate instead.")] = False,
    print_signal: PrintSignal = False,
    json: Json = False,
) -> None:
    """Accept the verified candidate, and make the branch idkmesh/ID."""
    if gate and override is not None:
        raise UsageError(
            "--gate opens a gate and --override takes a candidate. Give them one after the other."
        )
    action = "open_gate" if gate else "approve"
    _decide(
        delegation, action, print_signal, json, subject=subject, text=override, override=override is not None
    )


def reject(
    delegation: Id,
    reason: Annotated[str | None, typer.Argument(metavar="[REASON]", show_default=False)] = None,
    subject: Subject = None,
    print_signal: PrintSignal = False,
    json: Json = False,
) -> None:
    """Close a delegation that waits for you, and take nothing from it."""
    _decide(delegation, "reject", print_signal, json, subject=subject, text=reason)


def revise(
    delegation: Id,
    text: Words,
    subject: Subject = None,
    print_signal: PrintSignal = False,
    json: Json = False,
) -> None:
    """Ask for another run, starting from the last candidate."""
    _decide(delegation, "revise", print_signal, json, subject=subject, text=text)


def answer(
    delegation: Id,
    text: Words,
    subject: Subject = None,
    print_signal: PrintSignal = False,
    json: Json = False,
) -> None:
    """Answer an agent's question."""
    _decide(delegation, "answer", print_signal, json, subject=subject, text=text)


def cancel(
    delegation: Id, subject: Subject = None, print_signal: PrintSignal = False, json: Json = False
) -> None:
    """Stop a delegation, and any agent that works on it."""
    _decide(delegation, "cancel", print_signal, json, subject=subject)


def retry(
    delegation: Id,
    refresh_policy: Annotated[
        bool, typer.Option("--refresh-policy", help="Read idkmesh.toml again, and judge any candidate by it.")
    ] = False,
    subject: Subject = None,
    print_signal: PrintSignal = False,
    json: Json = False,
) -> None:
    """Go on after you mended what blocked a delegation."""
    _decide(delegation, "retry", print_signal, json, subject=subject, refresh_policy=refresh_policy)


def reconcile(
    delegation: Id,
    stopped: Annotated[
        bool, typer.Option("--stopped", help="You saw for yourself that it is not running.")
    ] = False,
    subject: Subject = None,
    print_signal: PrintSignal = False,
    json: Json = False,
) -> None:
    """Settle a run whose outcome is unknown."""
    _decide(delegation, "reconcile", print_signal, json, subject=subject, stopped=stopped)


def _decide(prefix: str, action: str, print_signal: bool, json: bool, **details: Any) -> None:
    import asyncio

    from idkmesh.cli.present import present
    from idkmesh.domain.signed import Action
    from idkmesh.service import decisions
    from idkmesh.service.installation import Installation
    from idkmesh.service.merges import preview_merge

    installation = Installation()
    d = installation.find(prefix)
    wish = asyncio.run(decisions.prepared(installation, d, decisions.Wish(Action(action), **details)))
    signal = decisions.sign(installation, d, wish)
    if print_signal:
        from idkmesh.store.encryption import Cipher
        from idkmesh.store.printed_signals import printable

        print_json(printable(signal, Cipher(installation.home, installation.artifacts)))
        return notice(f"In Temporal's Web UI, send this to the workflow {d.id} as the signal `decide`.")
    d = asyncio.run(decisions.send(installation, d, signal))
    say(f"Accepted: {action.replace('_', ' ')}.", "green", stderr=json)
    # The person is about to merge, and may have approved without `show`.
    merge = asyncio.run(preview_merge(installation, d)) if signal.message.action is Action.APPROVE else None
    present(d, json=json, merge=merge, brief=True)
    if signal.message.action is Action.APPROVE and not d.branch:
        raise typer.Exit(1)
    return None
