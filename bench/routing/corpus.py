"""The training corpus: model-written, model-labelled issues, one to a line, that are never scored.

A line is `title :: body :: label`, with `\\n` for a line break. A file is named for its issues' gate, or is
`human` or `script`. In the other files, a line such as `[T1 T2]` gives the acceptable tiers of what follows.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from random import Random

from bench.routing.cases import Case
from idkmesh.domain.codes import Authority
from idkmesh.domain.work import WorkUnit
from idkmesh.policy.routing.rulebook import text_rules

FOLDER = Path(__file__).parent / "corpus"
GATES = [rule.gate for rule in text_rules().values() if rule.gate]
AUTHORITIES = {
    "human": Authority.HUMAN_REQUIRED,
    "script": Authority.DETERMINISTIC,
    **dict.fromkeys(GATES, Authority.HUMAN_GATE),
}
# Text that issue forms and polite reporters add, which says nothing about the work.
BOILERPLATE = (FOLDER / "boilerplate.md").read_text(encoding="utf-8").split("\n---\n")
EXPECTATIONS = (
    "I would expect it to work correctly, like it does in the other places.",
    "It should be displayed properly and the correct value should be returned to the user.",
    "No error is thrown, and the output matches what the documentation describes.",
    "The app should behave as it did before, so that we are able to use it as expected.",
)
OBSERVATIONS = (
    "This happens every time I try, and I get the same result on another machine.",
    "Instead it currently does the wrong thing, as you can see below.",
    "I noticed this while using it today. Let me know if you need more details.",
)


def corpus() -> list[Case]:
    return [case for path in sorted(FOLDER.glob("*.txt")) for case in _cases(path)]


def _cases(path: Path) -> Iterator[Case]:
    authority = AUTHORITIES.get(path.stem, Authority.AGENT)
    gate = path.stem if path.stem in GATES else None
    tiers: list[str] = []
    for line in path.read_text(encoding="utf-8").splitlines():
        if re.fullmatch(r"\[T\d( T\d)*\]", line):
            tiers = line.strip("[]").split()
        elif not line.startswith("# "):
            title, _, rest = line.partition(" :: ")
            body, *labels = rest.replace("\\n", "\n").split(" :: ")
            work = WorkUnit(title=title, body=body, labels=labels)
            yield Case(work, next(iter(tiers), None), tiers, authority, [authority], bool(gate), gate)


def padded(case: Case, chance: Random) -> Case:
    """The same issue with boilerplate added. Its labels stay the same."""
    body = "\n\n".join([case.work.body, *chance.sample(BOILERPLATE, chance.randint(1, 3))])
    return replace(case, work=case.work.model_copy(update={"body": body}))


def in_bug_form(case: Case, chance: Random) -> Case:
    """The same issue as a bug report's form would make it, saying one thing several times."""
    sections = [
        ("Describe the bug", case.work.body),
        ("Steps to reproduce", "1. Install the latest version\n2. Start it as usual\n3. Look at the result"),
        ("Expected behavior", chance.choice(EXPECTATIONS)),
        ("Actual behavior", f"{case.work.title}. {chance.choice(OBSERVATIONS)}"),
        ("Environment", "- OS: Windows 11\n- Version: 2.4.1"),
    ]
    body = "\n\n".join(f"### {heading}\n\n{text}" for heading, text in sections)
    return replace(case, work=case.work.model_copy(update={"body": body}))
