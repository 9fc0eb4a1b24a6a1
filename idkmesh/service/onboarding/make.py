"""A Makefile's test target, as the check for a project that no language's rules recognise."""

import re

from idkmesh.service.onboarding.files import Files
from idkmesh.service.onboarding.plan import Command, ProjectPlan
from idkmesh.service.onboarding.python import ACTIVATE

MAKEFILES = ("GNUmakefile", "makefile", "Makefile")
TARGETS = ("test", "tests", "check")
_ABOUT = "Unless it runs a test runner that idkmesh knows, this gives only an exit code."


def plan(files: Files, *, in_virtualenv: bool) -> ProjectPlan | None:
    text = next((files.text(name) for name in MAKEFILES if name in files), "")
    rules = re.findall(r"(?m)^([^\s:=#][^\n:=#]*):(?!:?=)", text)
    targets = {target for rule in rules for target in rule.split()}
    target = next((target for target in TARGETS if target in targets), None)
    if not target:
        return None
    check = f"{ACTIVATE} && make {target}" if in_virtualenv else f"make {target}"
    return ProjectPlan("Make", checks=(Command(check, _ABOUT),), programs=("make",))
