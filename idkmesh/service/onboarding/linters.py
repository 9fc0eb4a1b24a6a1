"""The lint, format and type checkers that `init` knows, and the read-only command that runs each one."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from idkmesh.service.onboarding.files import Files, at
from idkmesh.service.onboarding.plan import Command
from idkmesh.service.onboarding.stated import Stated

_MAX_COMMANDS = 3
_WRITES = re.compile(
    r"--(fix(?!-dry-run).*|(unsafe|show)-fixes|exit-non-zero-on-.*|write|apply.*|unsafe|auto-?correct.*|in-place"
    r"|add-noqa|install-types|non-interactive|allow-(dirty|staged)|watch(All)?|cache|alter|generate-baseline.*)|-[wAa]"
)
"""Options that are dropped, because they rewrite files, install packages or never end."""
_UNUSABLE = re.compile(
    r"[$`]|\{(?!\w+,)|^[_/~]$|^/|\.\.(/|$)|^--?(version|help|V|init|o|output-file|build|b|out(Dir|File)|emit\w*)(=|$)"
    r"|^--[\w-]*(report|junit-xml|baseline|auto-gen-config)"
)
"""A command with such an argument is not copied: the argument is unknown here, or makes the tool write files."""


@dataclass(frozen=True)
class Linter:
    """A lint, format or type checker."""

    name: str
    ecosystem: str
    starts: str
    """The first words of the project's command."""
    run: str = ""
    """The first words of the check, if it needs options that keep the tool from writing files."""
    target: str = ""
    """The argument to add if the project's command names no file."""
    settings: tuple[str, ...] = ()
    """Files, or tables in the form `FILE:TABLE`, which show that the project uses the tool."""

    @property
    def program(self) -> str:
        return self.starts.split()[0]


LINTERS = (
    Linter("ruff", "python", "ruff check", "ruff check --no-fix", "",
           ("ruff.toml", ".ruff.toml", "pyproject.toml:tool.ruff")),
    Linter("ruff-format", "python", "ruff format", "ruff format --check"),
    Linter("flake8", "python", "flake8", "", "CODE", (".flake8", "setup.cfg:flake8", "tox.ini:flake8")),
    Linter("pylint", "python", "pylint", "", "SOURCES"),
    Linter("black", "python", "black", "black --check", ".", ("pyproject.toml:tool.black",)),
    Linter("isort", "python", "isort", "isort --check-only", "."),
    Linter("mypy", "python", "mypy", "", "SOURCES",
           ("mypy.ini", ".mypy.ini", "pyproject.toml:tool.mypy", "setup.cfg:mypy")),
    Linter("pyright", "python", "pyright"),
    Linter("ty", "python", "ty check"),
    Linter("eslint", "node", "eslint", "", "."),
    Linter("oxlint", "node", "oxlint"),
    Linter("xo", "node", "xo"),
    Linter("standard", "node", "standard"),
    Linter("biome", "node", "biome check"),
    Linter("biome-ci", "node", "biome ci"),
    Linter("biome-lint", "node", "biome lint"),
    Linter("prettier", "node", "prettier", "prettier --check", "."),
    Linter("tsc", "node", "tsc", "tsc --noEmit"),
    Linter("tsd", "node", "tsd"),
    Linter("rustfmt", "rust", "cargo fmt", "cargo fmt --check"),
    Linter("clippy", "rust", "cargo clippy", "cargo clippy --offline"),
    Linter("vet", "go", "go vet", "", "./..."),
    Linter("gofmt", "go", "gofmt", "gofmt -l", "."),
    Linter("staticcheck", "go", "staticcheck", "", "./..."),
    Linter("golangci-lint", "go", "golangci-lint run"),
    Linter("rubocop", "ruby", "rubocop"),
    Linter("rubocop", "ruby", "rake rubocop", "rubocop"),
    Linter("standardrb", "ruby", "standardrb", "standardrb --no-fix"),
    Linter("phpstan", "php", "phpstan"),
    Linter("psalm", "php", "psalm"),
    Linter("phpcs", "php", "phpcs"),
    Linter("php-cs-fixer", "php", "php-cs-fixer fix", "php-cs-fixer fix --dry-run"),
)  # fmt: skip


def lint_checks(
    ecosystem: str,
    files: Files,
    stated: Sequence[Stated],
    prefix: str = "",
    targets: Mapping[str, str] | None = None,
) -> Iterator[tuple[Linter, Command]]:
    """A check for each tool that the project runs or configures.

    `prefix` goes before the tool's name. `targets` gives the paths for `SOURCES` and `CODE`, which tools get in place
    of `.` if they would search the virtualenv too.
    """
    for linter in (each for each in LINTERS if each.ecosystem == ecosystem):
        start = tuple(linter.starts.split())
        uses = [each for each in stated if each.words[: len(start)] == start]
        usable = [each for each in uses if not any(map(_is_unusable, each.words))]
        if usable:
            source = usable[0].source
            lists = [each.words[len(start) :] for each in usable if each.source == source]
        elif source := next((each.partition(":")[0] for each in linter.settings if _has(files, each)), ""):
            lists = [()]
        else:
            continue
        lines = dict.fromkeys(prefix + _line(linter, files, arguments, targets or {}) for arguments in lists)
        run = " && ".join([*lines][:_MAX_COMMANDS])
        if linter.name == "gofmt":  # gofmt exits with 0 even if it lists files.
            run = f'(files=$({run} 2>&1); echo "$files"; test -z "$files")'
        yield linter, Command(run, f"From {source}.", lint=linter.name)


def _is_unusable(word: str) -> bool:
    return not word.isprintable() or bool(_UNUSABLE.search(word.removesuffix("/...")))


def _has(files: Files, setting: str) -> bool:
    path, _, name = setting.partition(":")
    if not name:
        return path in files
    return at((files.toml if path.endswith(".toml") else files.ini)(path), *name.split(".")) is not None


def _line(linter: Linter, files: Files, given: Sequence[str], targets: Mapping[str, str]) -> str:
    start = (linter.run or linter.starts).split()
    same = {
        *start,
        *(("--check", "-c", "-l", "--list-different") if linter.name in ("isort", "prettier") else ()),
    }
    arguments = [
        word for word in given if not _WRITES.fullmatch(word) and not (word in same and word[0] == "-")
    ]
    arguments = [word for word in arguments if (word, linter.target) != (".", "CODE")]
    arguments = arguments[:-1] if arguments[-1:] == ["--"] else arguments
    # Node's tools expand patterns themselves, and give `**` a meaning that the shell does not.
    words = [
        word if linter.ecosystem != "node" and re.fullmatch(r"[\w./*-]+", word) else shlex.quote(word)
        for word in arguments
    ]
    if (
        linter.target
        and not any(_is_a_target(files, word) for word in arguments)
        and not _lists_files(linter, files)
    ):
        words.append(targets.get(linter.target, linter.target))
    return " ".join([*start, *words])


def _is_a_target(files: Files, word: str) -> bool:
    path = word.removeprefix("./").rstrip("/")
    is_code = path in files and not path.endswith((".toml", ".ini", ".cfg", ".json", "rc", "ignore"))
    is_folder = path in ("", ".", "...") or bool(files.starting(f"{path}/") or files.starting(f"src/{path}/"))
    return is_code or is_folder or "*" in word or word in ("-p", "--package", "-m")


def _lists_files(linter: Linter, files: Files) -> bool:
    """Whether mypy's settings name the files to check."""
    tables = (
        at(files.toml("pyproject.toml"), "tool"),
        *map(files.ini, ("mypy.ini", ".mypy.ini", "setup.cfg")),
    )
    keys = ("files", "packages", "modules")
    return linter.name == "mypy" and any(at(each, "mypy", key) for each in tables for key in keys)
