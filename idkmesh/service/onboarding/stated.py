"""Reads the commands that a project says it runs: in CI workflows, tox, nox, pre-commit and package scripts.

The commands are only evidence. A caller looks for programs that it knows, and never copies any other command.
"""

import ast
import posixpath
import re
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from idkmesh.policy.verdicts.commands import simple_commands
from idkmesh.service.onboarding.files import Files, Table, at, items, string, strings, syntax, table

_MAX_NESTING = 4
_MAX_LINES = 2000
_WORKFLOWS = re.compile(r"\.(github|gitea|forgejo)/workflows/[^/]+\.ya?ml")
_JUDGING_EVENTS = {"push", "pull_request", "merge_group", "workflow_call"}
_OTHER_CI = (".gitlab-ci.yml", ".travis.yml")
_ACTIONS = {
    "astral-sh/ruff-action": "ruff check",
    "chartboost/ruff-action": "ruff check",
    "psf/black": "black .",
    "golangci/golangci-lint-action": "golangci-lint run",
}
_HOOKS = {
    "ruff": "ruff check",
    "ruff-check": "ruff check",
    "ruff-format": "ruff format",
    "mypy": "mypy --ignore-missing-imports",
    "black": "black",
    "isort": "isort",
    "flake8": "flake8",
    "fmt": "cargo fmt",
    "clippy": "cargo clippy",
    "go-fmt": "gofmt",
    "go-vet": "go vet",
}
_JUDGING_SCRIPT = re.compile(
    r"(?i)(?!.*(fix|write|watch))(.*[:_-])?(lint|check|types?|typecheck|tsc|analy[sz]e)([:_-].*)?"
)
_MAY_FAIL = re.compile(r"\|\| *(true|:|echo|exit 0)\b|--exit-zero")
_RUNNER_OPTION = re.compile(
    r"(\b(?:uvx|(?:uv|poetry|pdm|pipx) run)(?: -\S+)*?) (?:--(?:(?:only-)?group|extra|with|python|from)|-p) \S+"
)
_PYTHON_WRAPPER = re.compile(r"python[\d.]*|coverage|uvx|pipx|bunx|cross-env")
_OPTIONS_WITH_A_VALUE = {"-W", "-X", "--source", "--rcfile", "--include", "--omit"}
_SCRIPT_RUNNERS = {"npm": "package.json", "pnpm": "package.json", "yarn": "package.json", "bun": "package.json",
                   "composer": "composer.json"}  # fmt: skip


@dataclass(frozen=True)
class Stated:
    """One simple command, without wrappers such as `uv run` or `python -m`."""

    words: tuple[str, ...]
    source: str
    """The file that states the command."""
    folder: str = ""
    """Where the command runs, from the top of the repository."""


def stated_in_ci(files: Files) -> list[Stated]:
    """The commands of the workflows that run for a push or a pull request, except those that may fail."""
    found: list[Stated] = []
    for path in filter(_WORKFLOWS.fullmatch, files.named("*.yml", "*.yaml")):
        workflow = files.yaml(path)
        if _JUDGING_EVENTS & {*strings(workflow, "on"), *table(workflow, "on")}:
            for folder, script in _steps(workflow):
                found += _commands(files, script, path, folder)
    for path in files.present(*_OTHER_CI):
        for job in (document := files.yaml(path), *document.values()):
            if string(job, "allow_failure") != "true":
                found += _commands(files, "\n".join(strings(job, "script")), path)
    return found


def stated_by_tools(files: Files) -> list[Stated]:
    """The commands in one project's tox, nox, package scripts and pre-commit files."""
    scripts = [*_tox(files), ("noxfile.py", "\n".join(_nox(files)))]
    for manifest in ("package.json", "composer.json"):
        named = table(files.json(manifest), "scripts")
        judging = filter(_JUDGING_SCRIPT.fullmatch, named)
        scripts += [(manifest, "\n".join(strings(named, name))) for name in judging]
    for repository in items(files.yaml(".pre-commit-config.yaml"), "repos"):
        for hook in items(repository, "hooks"):
            command = string(hook, "entry") or _HOOKS.get(string(hook, "id"))
            if command and strings(hook, "stages") != ["manual"]:
                scripts.append((".pre-commit-config.yaml", f"{command} {shlex.join(strings(hook, 'args'))}"))
    return [each for source, script in scripts for each in _commands(files, script, source)]


def run_by(files: Files, script: str) -> list[Stated]:
    """The commands that a shell line runs in a project, through its package scripts and make targets."""
    return _commands(files, script, "")


def _steps(workflow: Table) -> Iterator[tuple[str, str]]:
    place = ("defaults", "run", "working-directory")
    for job in table(workflow, "jobs").values():
        for step in items(job, "steps"):
            if "true" not in (string(job, "continue-on-error"), string(step, "continue-on-error")):
                folder = string(step, place[-1]) or string(job, *place) or string(workflow, *place)
                action = _ACTIONS.get(string(step, "uses").partition("@")[0], "")
                if action.startswith("ruff") and (arguments := string(step, "with", "args")):
                    action = f"ruff {arguments}"
                yield folder, string(step, "run") or action


def tox_environments(files: Files) -> Iterator[tuple[str, Table]]:
    """Each tox environment with the file that holds it. The default environment comes first."""
    for path in ("tox.ini", "setup.cfg"):
        sections = sorted(files.ini(path).items(), key=lambda section: section[0] != "testenv")
        yield from ((path, table(section)) for name, section in sections if name.startswith("testenv"))
    for path, keys in (("tox.toml", ()), ("pyproject.toml", ("tool", "tox"))):
        settings = table(files.toml(path), *keys)
        yield from (
            (path, table(each)) for each in (at(settings, "env_run_base"), *table(settings, "env").values())
        )


def _tox(files: Files) -> Iterator[tuple[str, str]]:
    for path, environment in tox_environments(files):
        if str(at(environment, "ignore_outcome")).lower() != "true":
            lines = [shlex.join(strings(each)) for each in items(environment, "commands")]
            lines += (line for line in strings(string(environment, "commands")) if not line.startswith("-"))
            script = re.sub(r"\{posargs:?([^{}]*)\}", r"\1", "\n".join(lines))
            script = re.sub(r"\{(toxinidir|tox_root)\}", ".", re.sub(r"\{env_?python\}", "python", script))
            yield path, re.sub(r"(?m)^[\w!,{}.-]+: ", "", script)


def _nox(files: Files) -> Iterator[str]:
    for call in syntax(files.text("noxfile.py")):
        if isinstance(call, ast.Call) and getattr(call.func, "attr", "") == "run":
            given = (each for each in call.args if "posargs" not in ast.dump(each))
            yield shlex.join(str(each.value) if isinstance(each, ast.Constant) else "$_" for each in given)


def _commands(files: Files, script: str, source: str, folder: str = "", depth: int = 0) -> list[Stated]:
    found: list[Stated] = []
    script = re.sub(r"\$\{\{.*?\}\}", "$_", script.replace("\\\n", " "))
    for line in script.splitlines()[: _MAX_LINES >> 2 * depth]:
        for _ in range(_MAX_NESTING):
            line = _RUNNER_OPTION.sub(r"\1", line)
        commands = () if _MAY_FAIL.search(line) else simple_commands(re.sub(r"\s#.*", "", line))
        for words in filter(None, (_unwrapped(words) for words, _ in commands)):
            if words[0] == "cd":
                folder = posixpath.normpath(posixpath.join(folder, *words[1:2]))
            elif inner := depth < _MAX_NESTING and _script_of(files, folder, words):
                found += _commands(files, inner, source, folder, depth + 1)
            else:
                found.append(Stated(words, source, _from_top(files, folder)))
            if len(found) > _MAX_LINES:
                return found
    return found


def _from_top(files: Files, folder: str) -> str:
    path = posixpath.normpath(files.from_top(folder) or ".")
    return "" if path == "." else path


def _unwrapped(given: Iterable[str]) -> tuple[str, ...]:
    words = list(given)
    while words and _PYTHON_WRAPPER.fullmatch(posixpath.basename(words[0])):
        del words[0]
        while words and (words[0] == "run" or re.match(r"-|\w+=", words[0])):
            del words[: 2 if words[0] in _OPTIONS_WITH_A_VALUE else 1]
    if words and words[0] in _SCRIPT_RUNNERS and words[1:2] == ["exec"]:
        words = [word for word in words[2:] if word != "--"]
    if words and re.search(r"(^|/)\.?bin/", words[0]):
        words[0] = posixpath.basename(words[0])
    return tuple(words)


def _script_of(files: Files, folder: str, words: tuple[str, ...]) -> str:
    """The text of the package scripts or make targets that a command runs. Empty if it runs none."""
    names = [word for word in words[1:] if word not in ("run", "run-script") and not word.startswith("-")]

    def path(name: str) -> str:
        return posixpath.normpath(posixpath.join(folder, name))

    if words[0] == "make":
        rules = re.findall(r"(?m)^([\w.-]+) *:(?!=)(.*)\n((?:\t.*\n?)*)", files.text(path("Makefile")))
        steps = (f"make {needs}\n{recipe}" for target, needs, recipe in rules if target in names)
        return re.sub(r"(?m)^\t-.*|^\t[@+]*", "", "\n".join(steps))
    if words[0] in ("run-s", "run-p", "npm-run-all"):
        return "\n".join(f"npm run {shlex.quote(name)}" for name in names)
    if names and (manifest := _SCRIPT_RUNNERS.get(words[0])) and words[:2] != ("bun", "test"):
        scripts = table(files.json(path(manifest)), "scripts")
        lines = [line for stage in ("pre", "", "post") for line in strings(scripts, stage + names[0])]
        # Yarn and pnpm also run a dependency's program by its name.
        return "\n".join(lines) or shlex.join(words[1:]) * (words[0] in ("yarn", "pnpm"))
    return ""
