"""Finds the programs that a command line would run, by parsing the line."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

PYTHON_MODULE = "-m "
"""The prefix that marks a name in the results as a module run with `python -m`, rather than a program."""

_TOKEN = re.compile(
    r"""(?P<comment>\#[^\n]*)
      | (?P<redirect>\d*[<>]+&?[ ]*[^\s;&|()<>]*)
      | (?P<separator>\$\(|[;&|()`\n])
      | (?:'[^']*'|"(?:\\.|[^"\\])*"|\\.|\$(?!\()|[^\s;&|()`<>'"\\$])+""",
    re.VERBOSE | re.DOTALL,
)
_QUOTED = re.compile(r"'([^']*)'|\"((?:\\.|[^\"\\])*)\"|\\(.)", re.DOTALL)
_SUBSTITUTION = re.compile(r"\$\(([^()]*)\)")
_NAME = re.compile(r"/[^\0\n$*]+|\w[\w.+@-]*")
_NOT_THE_COMMAND = re.compile(r"-.*|\w+=.*|[\d.]+[smhd]?|[A-Z]+|\{\}", re.DOTALL)
"""Matches a word between a wrapper such as `timeout` and its command: an option, assignment, duration or signal."""
_SHELL = re.compile(r"(ba|da|k|z)?sh")
_PYTHON = re.compile(r"python[\d.]*")
_KEYWORDS = ("if", "then", "else", "elif", "while", "until", "do", "!", "{", "time", "exec", "command")
_BUILTINS = (
    "test", "echo", "printf", "cd", "pwd", "true", "false", "exit", "export", "set", "unset", "read", "for",
    "case", "done", "fi", "esac", "shift", "wait", "kill", "trap", "type", "eval", "local", "return", "source",
)  # fmt: skip
_WRAPPERS = ("env", "nice", "nohup", "timeout", "xargs", "stdbuf", "setsid", "xvfb-run", "npx")
_RUNNERS = (
    "uv run", "poetry run", "pdm run", "pipenv run", "pnpm exec", "npm exec", "bundle exec", "mise exec",
    "asdf exec", "pyenv exec",
)  # fmt: skip


def programs_in_line(line: str) -> Iterator[str]:
    """Yield the names and absolute paths of the programs that a shell line runs. Arguments are not included."""
    words: list[str] = []
    for token in _TOKEN.finditer(f"{line}\n".replace("\\\n", " ")):
        if token["separator"]:
            yield from programs_in_command(words)
            words = []
        elif not token.lastgroup:
            words.append(_QUOTED.sub(lambda part: part[1] or part[2] or part[3] or "", token[0]))
            for inner in _SUBSTITUTION.findall(token[0]) if '"' in token[0] else ():
                yield from programs_in_line(inner)


def programs_in_command(words: Sequence[str]) -> Iterator[str]:
    """Yield the programs that an argument list runs, including those behind `env`, `sh -c`, `uv run` and the like."""
    rest = list(map(str, words))
    while rest:
        word = rest.pop(0)
        name = word.rpartition("/")[2]
        if word in _KEYWORDS or re.match(r"\w+=", word):
            continue
        if word in _BUILTINS:
            return
        if _NAME.fullmatch(word):
            yield word
        if _SHELL.fullmatch(name):
            yield from _programs_of_shell(rest)
        elif _PYTHON.fullmatch(name) and "-m" in rest[:-1]:
            yield PYTHON_MODULE + rest[rest.index("-m") + 1].partition(".")[0]
        if rest and f"{name} {rest[0]}" in _RUNNERS:
            del rest[0]
        elif name not in _WRAPPERS:
            return
        while rest and _NOT_THE_COMMAND.fullmatch(rest[0]):
            del rest[0]


def _programs_of_shell(arguments: Sequence[str]) -> Iterator[str]:
    for option, line in pairwise(arguments):
        if re.fullmatch(r"-[a-z]*c[a-z]*", option):
            yield from programs_in_line(line)
            return
    if arguments and arguments[0].startswith("/"):
        yield arguments[0]
