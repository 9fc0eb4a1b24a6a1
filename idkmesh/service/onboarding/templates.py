"""The templates of idkmesh.toml and config.toml. Unused tables are commented out, so a user can append them."""

import json
import textwrap

from idkmesh.service.onboarding.detect import Proposal, ProposedCheck

_PROJECT = """\
# How idkmesh sets this project up and judges a change to it. Try it with `idkmesh check`.
{found}

# Installs dependencies, with network. Its result is reused while `setup_inputs` are unchanged.
{setup}
{setup_inputs}

# Runs with no network on every tree, before the agent and the checks.
{build}

# A change is verified when every check passes. Checks have no network.
{checks}

# [env]                          # test values for setup, agents and checks; never a secret
# TZ = "UTC"

# [services.postgres]            # started anew in the sandbox of each agent and each check
# run = "initdb -D pgdata -U postgres --no-sync && postgres -D pgdata -c fsync=off"
# ready = "pg_isready"

# [limits]
# timeout = "30m"                # one run of an agent
# max_attempts = 4               # runs that the agent is to blame for

# [policy]
# spend_usd_max = 2              # one delegation; 0 admits only free connections
# protected = [".github/workflows/**", "/idkmesh.toml"]  # this default also covers other forges' CI files
# known_failures = []            # tests that may stay red
# add_dependencies = true        # an agent may reach the hosts that setup did
"""

_LINTS = "# A check with `lint = true` is skipped while it fails or cannot run on the base."
_NO_LINTS = "# No lint, format or type check was recognised. Give one that you add `lint = true`."

_NO_CHECK = """\
# No tests were found, and nothing can be verified without a check. Add one:
# [checks.tests]
# run = "make test\""""

_OPERATOR = """\
# The agents that idkmesh may use on this machine, and its ceilings.
# A secret is written as a reference: "env:NAME", "file:PATH" or "cmd:COMMAND".

# [ceilings]
# spend_usd_max = 5              # one delegation; a repository can only lower it

# [grants]
# read = ["/opt/toolchain"]      # more read-only paths in the sandbox
# hosts = ["index.internal"]     # private hosts that setup may reach

# [repositories."~/src/shop"]    # what one repository's agents and checks get of this machine
# files = [".env"]
# ports = [5432]

# [indexes.corp]                 # a private package index; its password stays outside the sandbox
# kind = "python"                # or "npm", with `scopes`
# url = "https://index.internal/simple"
# username = "ci"
# secret = "env:CORP_INDEX_PASSWORD"
# repositories = ["~/src/shop"]

# Any program can be an agent. It runs in a private checkout, with the instruction on standard input.
# [connections.my-agent]
# driver = "command"
# command = ["my-agent", "--headless"]
# tiers = ["T1", "T2"]           # the hardest work that it is given; T1 to T3 by default
"""


def project_file(proposal: Proposal) -> str:
    checks = [_check(check) for check in proposal.checks if not check.lint]
    lints = [_check(check) for check in proposal.checks if check.lint]
    checks += [_LINTS if lints else _NO_LINTS, *lints] if checks else []
    inputs = f"setup_inputs = [{', '.join(map(_quoted, proposal.setup_inputs))}]"
    return _PROJECT.format(
        found=_comment(f"Found: {'; '.join(proposal.projects) or 'no project of a known kind'}."),
        setup=f"setup = {_quoted(proposal.setup)}" if proposal.setup else '# setup = "make deps"',
        setup_inputs=inputs if proposal.setup else '# setup_inputs = ["Makefile"]',
        build=f"build = {_quoted(proposal.build)}" if proposal.build else '# build = "make"',
        checks="\n\n".join(checks) or _NO_CHECK,
    )


def _check(check: ProposedCheck) -> str:
    lines = [f"[checks.{check.name}]", _comment(check.about), f"run = {_quoted(check.run)}"]
    return "\n".join(
        lines + [f"junit = {_quoted(check.junit)}"] * bool(check.junit) + ["lint = true"] * check.lint
    )


def operator_file(connections: str) -> str:
    return f"{_OPERATOR}\n{connections.strip()}\n" if connections.strip() else _OPERATOR


def _comment(text: str) -> str:
    return textwrap.fill(text, 110, initial_indent="# ", subsequent_indent="# ", break_on_hyphens=False)


def _quoted(text: str) -> str:
    """Quote text as a TOML string. JSON quoting is valid TOML here, because the text is always printable."""
    return f"'{text}'" if '"' in text and "'" not in text else json.dumps(text, ensure_ascii=False)
