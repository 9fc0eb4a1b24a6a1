"""The wording of what `idkmesh check` saw when it broke a source file."""

from idkmesh.domain.checks import BreakTrial

_SENTENCES = {
    "failed": "The checks can fail: `{detail}` failed when {file} was broken in a private checkout ({seconds} s).",
    "failed_for_others": (
        "The checks still passed when {file} was broken in a private checkout, so a broken change to that file "
        "would be verified. `{detail}` did fail when every source file was broken."
    ),
    "passed": (
        "The checks still passed when every source file, such as {file}, was broken in a private checkout. They "
        "would verify any change. Make sure that `run` runs the real tests, and that `setup` installs no copy of "
        "the project's code."
    ),
    "unknown": "It is not known whether the checks can fail. With {file} broken in a private checkout, {detail}.",
}


def describe_trial(trial: BreakTrial) -> str:
    return _SENTENCES[trial.outcome].format(**trial.model_dump())
