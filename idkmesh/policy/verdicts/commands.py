"""Finds the files that a check's shell command runs, and the files that it only reads."""

import json
import posixpath
import re
import shlex
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

_INTERPRETER = re.compile(
    r"(ba|da|z|k)?sh|source|\.|python[\d.]*|pypy3?|node|tsx|ts-node|deno|bun|ruby|perl|php"
)
_SHELL = re.compile(r"(ba|da|z|k)?sh|source|\.")
_WRAPPERS = {
    *("env", "exec", "time", "command", "nice", "timeout", "xvfb-run", "if", "then", "else", "do", "while"),
    *("!", "{", "uv", "poetry", "pipenv", "pdm", "hatch", "run", "npx", "bundle"),
}
_INSPECTORS = {"grep", "egrep", "fgrep", "rg", "test", "[", "[[", "diff", "cmp", "cat", "jq", "head", "wc"}
_BUILT_IN = {"echo", "printf", "set", "exit", "true", "false", "fi", "done", "}", "cd", "tr", "sort", "ls"}
_LINTERS = {
    *("ruff", "mypy", "flake8", "pylint", "pyright", "black", "isort"),
    *("eslint", "tsc", "biome", "prettier", "gofmt", "golangci-lint", "shellcheck", "rubocop", "phpstan"),
}
_PACKAGE_RUNNERS = {"npm", "pnpm", "yarn", "bun"}
_SETTINGS_OPTIONS = {
    *("-c", "-f", "-r", "-p", "--config", "--config-file", "--rcfile", "--cov-config", "--project", "--file"),
    *("--require", "--import", "--loader", "--env-file", "--test-reporter", "--setupFiles"),
}
_CHECKING_NAME = re.compile(r"(^|[/_.-])(check|test|verif|lint|validat|spec|smoke|assert|ci[/_.-])", re.I)
_CAN_FAIL = re.compile(
    r"(?i)assert|throw|raise|exit(?!\(0\))|test|check|fail|expect|subprocess|child_process"
)
_SUBSTITUTION = re.compile(r"\$\([^()]*\)|`[^`]*`")
_OPERATOR = re.compile(r"[;&|()\n]+")
_MAX_SCRIPTS = 200


@dataclass
class CommandFiles:
    """The files that the checks' shell lines run or read."""

    deciding: set[str] = field(default_factory=set)
    """Scripts and settings that decide whether a check passes."""
    inspected: set[str] = field(default_factory=set)
    """Files that a check reads, for example with `grep`."""
    quoted: set[str] = field(default_factory=set)
    """The inspected files that a check reads whole, perhaps to compare them with some output."""
    sourced: set[str] = field(default_factory=set)
    """Shell files that run in the check's own process."""
    programs: set[str] = field(default_factory=set)
    """The scripts in `deciding` whose names do not look like checks. Each may be product code with a self-test."""
    doctested: set[str] = field(default_factory=set)
    runs_programs: bool = False
    uses_exit_codes: bool = False
    """Whether a program's exit code counts, and not just what it prints."""
    awaited: set[str] = field(default_factory=set)
    """Scripts that a check names and the base lacks."""
    unread: set[str] = field(default_factory=set)
    """Files of the base whose text is needed to follow the line further."""


def files_used_by(lines: Collection[str], files: Collection[str], texts: Mapping[str, str]) -> CommandFiles:
    """Follow shell lines through the base's scripts, make targets and package scripts."""
    walk = _Walk(files, texts)
    for line in lines:
        walk.follow(line, "", direct=True)
    return walk.found


def runs_no_code(line: str) -> bool:
    """Whether the shell line only reads the project's files, as a linter or `grep` does."""
    for words, _ in simple_commands(line):
        program = posixpath.basename(words[0])
        if _INTERPRETER.fullmatch(program):
            program = _option(words[1:], "-m")
        if program not in _LINTERS | _INSPECTORS | _BUILT_IN:
            return False
    return True


class _Walk:
    def __init__(self, files: Collection[str], texts: Mapping[str, str]) -> None:
        self.found = CommandFiles()
        self._files, self._texts = files, texts
        self._seen: set[tuple[str, str]] = set()

    def follow(self, script: str, folder: str, *, direct: bool = False) -> None:
        if (script, folder) in self._seen or len(self._seen) > _MAX_SCRIPTS:
            return
        self._seen.add((script, folder))
        for words, watched in simple_commands(script):
            program, arguments = posixpath.basename(words[0]), words[1:]
            plain = [word for word in arguments if not word.startswith("-")]
            self._note_program(program, arguments, watched)
            if program in (".", "source") and plain:
                self.found.sourced.add(_resolve(folder, plain[0]))
            if program == "cd" and plain:
                folder = posixpath.join(folder, plain[0])
            elif program in _INSPECTORS:
                self._inspect(program, {_resolve(folder, word) for word in plain})
            elif program == "make":
                self._make(posixpath.join(folder, _option(arguments, "-C")), _option(arguments, "-f"), plain)
            elif program in _PACKAGE_RUNNERS:
                self._package_scripts(folder, plain)
            elif _SHELL.fullmatch(program) and "-c" in arguments:
                self.follow(_option(arguments, "-c"), folder, direct=direct)
            elif _INTERPRETER.fullmatch(program) and (module := _option(arguments, "-m")):
                self._settings(folder, arguments)
                if module == "doctest":
                    self.found.doctested.update(_resolve(folder, word) for word in plain)
                elif _CHECKING_NAME.search(module):
                    self.found.deciding.add(_resolve(folder, module.replace(".", "/") + ".py"))
            elif _INTERPRETER.fullmatch(program):
                settings = self._settings(folder, arguments)
                for word in [word for word in plain if word not in settings and " " not in word][:1]:
                    self._run(folder, word, direct and not watched, shell=bool(_SHELL.fullmatch(program)))
            else:
                self._settings(folder, arguments)
                if "/" in words[0]:
                    self._run(folder, words[0], direct and not watched, shell=None)

    def _note_program(self, program: str, arguments: list[str], watched: bool) -> None:
        found, words = self.found, [program, *arguments]
        script = _resolve("", arguments[0]) if arguments and _SHELL.fullmatch(program) else ""
        followed = bool(_CHECKING_NAME.search(script)) and script in self._files
        if program not in _INSPECTORS and program not in _BUILT_IN and not followed:
            found.runs_programs = True
            found.uses_exit_codes |= not watched or ">" in words or any(map(_CHECKING_NAME.search, words))

    def _inspect(self, program: str, paths: set[str]) -> None:
        committed = {path for path in paths if path in self._files}
        # A committed file that is compared with a program's output is the expected answer.
        expected = program in ("diff", "cmp") and len(committed) == 1
        self.found.deciding.update(committed if expected else ())
        self.found.inspected |= paths - committed if expected else paths
        self.found.quoted.update(paths if program in ("cat", "head", "diff", "cmp") else ())

    def _run(self, folder: str, word: str, decides: bool, *, shell: bool | None) -> None:
        path = _resolve(folder, word)
        text = self._read(path)
        checking = _CHECKING_NAME.search(path) or path.startswith(("scripts/", "tools/"))
        # A script that the check runs, but that has no assertions of its own, is product code and not a test.
        has_assertions = decides and (shell is not False or _CAN_FAIL.search(text))
        if decides and path not in self._files:
            self.found.awaited.add(path)
        elif checking or has_assertions:
            self.found.deciding.add(path)
            self.found.programs.update(() if checking else (path,))
            if shell or (shell is None and re.match(r"#!.*sh\b|[^#]", text)):
                self.follow(text, folder)

    def _settings(self, folder: str, arguments: list[str]) -> set[str]:
        values = {_option(arguments, name) for name in _SETTINGS_OPTIONS} - {""}
        self.found.deciding.update(
            path for value in values if (path := _resolve(folder, value)) in self._files
        )
        return values

    def _make(self, folder: str, named: str, targets: list[str]) -> None:
        path = _resolve(folder, named or "Makefile")
        self.found.deciding.add(path)
        pattern = r"(?m)^([\w./-]+)\s*:(?!=)(.*)\n((?:\t.*\n?|#.*\n|\n)*)"
        rules = {rule[1]: rule for rule in re.finditer(pattern, self._read(path))}
        wanted = [target for target in targets if target in rules]
        wanted = wanted or [target for target in rules if not target.startswith(".")][:1]
        for target in wanted:
            wanted += [need for need in rules[target][2].split() if need in rules and need not in wanted]
            if (file := _resolve(folder, target)) not in self._files:
                # Adding a file with the target's name would make `make` skip the target.
                self.found.deciding.add(file)
            recipe = re.sub(r"(?m)^\t[@+-]*", "", rules[target][3])
            self.follow(re.sub(r"(?i)\$[({]PY\w*[)}]", "python", recipe.replace("$(MAKE)", "make")), folder)

    def _package_scripts(self, folder: str, names: list[str]) -> None:
        try:
            scripts = dict(json.loads(self._read(_resolve(folder, "package.json")))["scripts"])
        except (ValueError, KeyError, TypeError):
            return
        for name in names:
            for stage in (f"pre{name}", name, f"post{name}"):
                self.follow(str(scripts.get(stage, "")), folder)

    def _read(self, path: str) -> str:
        if path in self._files and path not in self._texts:
            self.found.unread.add(path)
        return self._texts.get(path, "")


def _resolve(folder: str, word: str) -> str:
    return posixpath.normpath(posixpath.join(folder, word))


def _option(arguments: list[str], name: str) -> str:
    for word, following in zip(arguments, [*arguments[1:], ""], strict=False):
        if word == name:
            return following
        if word.startswith(f"{name}="):
            return word.partition("=")[2]
    return ""


def simple_commands(script: str) -> Iterator[tuple[list[str], bool]]:
    """Each simple command, and whether its output is piped or redirected."""
    script = re.sub(r"(?m)^\s*#.*|\\\n|\d?>&\d|\d?>\s*/dev/null", " ", script)
    script = re.sub(r"(?<!\|)\| *tee\b", "; echo", script)
    script = re.sub(r'\$\(dirname "?\$0"?\)', ".", script)
    inner = [found.strip("$()`") + " | cat" for found in _SUBSTITUTION.findall(script)]
    lexer = shlex.shlex(
        "\n".join([_SUBSTITUTION.sub("_", script), *inner]), posix=True, punctuation_chars=";&|()>\n"
    )
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    words: list[str] = []
    for token in [*_until_unreadable(lexer), ";"]:
        if not _OPERATOR.fullmatch(token):
            if words or not (token in _WRAPPERS or re.match(r"\w+=|-|\d+[smh]?$", token)):
                words.append(token)
        elif words:
            yield words, token == "|" or ">" in words
            words = []


def _until_unreadable(lexer: shlex.shlex) -> Iterator[str]:
    try:
        yield from lexer
    except ValueError:  # An open quote, as in a here-document or a comment after a command.
        return
