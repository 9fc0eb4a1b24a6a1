"""Distinguishes a check that cannot run from a check that runs and fails."""

import re

from idkmesh.domain.checks import Check
from idkmesh.policy.verdicts.check_results import CheckResult

_RUNNERS = (
    r"pytest|py\.test|tox|nox|coverage|mypy|ruff|flake8|pylint|black|pyright|python[\d.]*|uv|poetry"
    r"|node|npm|npx|pnpm|yarn|jest|vitest|mocha|eslint|tsc|go|gotestsum|cargo|make"
    r"|bun|cmake|ctest|meson|mvn|gradle|ruby|bundle|rake|rspec|php|phpunit"
)
_NOT_FOUND = re.compile(
    r"(?m)^(?:\S*sh|make|env|\S+: (?:line )?\d+)\S*: (?:(?:line )?\d+: )?(?:exec: )?['‘]?([^\s:'’]+)['’]?: "  # noqa: RUF001
    r"(?:(?:command )?not found|No such file or directory|Permission denied)$"
)
_HIDDEN = re.compile(r"(?m)^idkmesh sandbox: (`.+` is on this machine, but hidden from the sandbox)\. (.+)$")
"""The sandbox appends this line to the log of a command that failed on a program that it hides."""
_INSTALLED = re.compile(r"^/|(^|/)(\.?v?env\w*|node_modules|\.tox|vendor)/")
_SCRIPT = re.compile(r"/|\.(sh|py|[cm]?js|rb)$")

_INSTALL = (
    "Install it in `setup` of idkmesh.toml, put it on the PATH of the idkmesh service, or correct `run`."
)
_SIGNS = (
    (rf"(?m)^\S+: No module named '?({_RUNNERS})'?$", "the Python module `{}` is not installed", _INSTALL),
    (r"(?m)^error: Failed to spawn: `(.+)`", "`{}` was not found", _INSTALL),
    (r"(?m)^error: no such command: `(.+)`", "cargo has no command `{}`", _INSTALL),
    (r"(?m)^bundler: command not found: (\S+)", "`{}` is not in the bundle", _INSTALL),
    (r"(?m)^error: '(cargo-\w+)' is not installed", "`{}` is not installed", _INSTALL),
    (r"(?m)^pyenv: (\S+): command not found", "`{}` was not found", _INSTALL),
    (r"Cannot find module '(\S*node_modules/\S+)'", "`{}` is not installed", _INSTALL),
    (r"(?m)^npm (?:error|ERR!) Missing script: (.+)$", "package.json has no script {}", "Correct `run`."),
    (r"(?m)^make: \*\*\* No rule to make target '(\w+)'\. ", "make has no target `{}`", "Correct `run`."),
    (
        r"(?m)^(?:.*pytest|py\.test|__main__\.py): error: unrecognized arguments: (.+)$",
        "pytest does not know `{}`",
        "Install the plugin that gives it in `setup` of idkmesh.toml.",
    ),
    (
        r"(?m)^npm (?:error|ERR!) code (EAI_AGAIN|ENOTFOUND|ENOTCACHED)|^error: (Failed to fetch)",
        "it needs the network ({}), which checks do not have",
        "Fetch what it needs in `setup` of idkmesh.toml.",
    ),
)


def why_check_cannot_run(check: Check, result: CheckResult) -> tuple[str, str] | None:
    """The cause and the remedy, if the check cannot run whatever the code is."""
    ran_tests = bool(result.tests)
    if result.exit_code != 0 and not ran_tests and (hidden := _HIDDEN.search(result.output)):
        return hidden[1], hidden[2]
    for program in _NOT_FOUND.findall(result.output):
        # The task may be to write the missing script.
        to_be_written = _SCRIPT.search(program) and not _INSTALLED.search(program)
        is_runner = not ran_tests and re.fullmatch(_RUNNERS, program.rpartition("/")[2])
        ended_it = result.exit_code in (126, 127) or re.search(r"Error 12[67]$", result.output, re.M)
        if not to_be_written and (is_runner or ended_it):
            return f"`{program}` was not found, or cannot be run", _INSTALL
    if result.exit_code != 0 and not ran_tests:
        for pattern, cause, remedy in _SIGNS:
            if found := re.search(pattern, result.output):
                return cause.format(found[found.lastindex or 0]), remedy
    if check.junit and result.exit_code == 0 and result.tests is None:
        return (
            f"it wrote no report at `{check.junit}`",
            "Make the runner write JUnit XML there, or correct `junit`.",
        )
    return None
