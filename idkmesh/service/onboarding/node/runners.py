"""Node's test runners, and how each is asked for a report."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import PurePosixPath

from idkmesh.service.onboarding.node.managers import Manager
from idkmesh.service.onboarding.node.packages import Package
from idkmesh.service.onboarding.plan import (
    ABOUT_EXIT_CODE_ONLY,
    ABOUT_JUNIT,
    ABOUT_PER_TEST_RESULTS,
    REPORTS_FOLDER,
    Command,
)

_REPORTS = f'"{REPORTS_FOLDER}"'
_JEST_JUNIT = "~/.local/lib/node_modules/jest-junit"
_NODE_REPORTERS = (
    '"--test-reporter=spec --test-reporter-destination=stdout '
    f'--test-reporter=junit --test-reporter-destination={REPORTS_FOLDER}/node.xml"'
)
_NODE_TEST = re.compile(r"\b(node|tsx)\b[^&|;]{0,500} --test(?!\S)")
_DELEGATES = re.compile(
    r"(?<!\S)(-r|-ws|--recursive|--workspaces?|workspaces|--filter|turbo|lerna|nx)(?![\w-])"
)
_RUNS_ANOTHER = re.compile(r"(npm|pnpm|yarn|bun(?= run)) (?:run )?(\S+)")
_MOCHA_REPORTER = re.compile(r" +(?:--reporter(?:-options?)?|-R|-O)[ =]+\S+(?=[^&|;]*$)")
_WRAPPER = re.compile(r"\w+=.*|-.*|cross-env|npx|c8|nyc|node")


@dataclass(frozen=True)
class Runner:
    """A test runner, with the arguments and variables that make it write a JUnit report."""

    program: str
    arguments: str
    variables: str = ""


RUNNERS = (
    # With CI set, Vitest and Jest neither watch files nor write snapshots.
    Runner(
        "vitest", f"--reporter=default --reporter=junit --outputFile.junit={_REPORTS}/vitest.xml", "CI=true "
    ),
    Runner(
        "jest",
        f"--reporters=default --reporters {_JEST_JUNIT}",
        f"CI=true JEST_JUNIT_OUTPUT_DIR={_REPORTS} JEST_JUNIT_CLASSNAME={{filepath}} "
        "JEST_JUNIT_REPORT_TEST_SUITE_ERRORS=true ",
    ),
    Runner("mocha", f"--reporter xunit --reporter-option output={_REPORTS}/mocha.xml"),
)
_BUN = Runner("bun", f"--reporter=junit --reporter-outfile={_REPORTS}/bun.xml", "CI=true ")


def check_of(package: Package, manager: Manager) -> Command | None:
    if not (script := _test_script(package)):
        return _without_a_script(package)
    other = _RUNS_ANOTHER.fullmatch(_last_command(script))
    last = package.script(other[2]) if other else script
    if command := _adapted(package, last):
        before = script.removesuffix(other[0]) if other else f"{manager.name} run pretest && "
        before *= bool(other or package.script("pretest"))
        return Command(f"{_with_local_programs(package)} && {before}{command}", ABOUT_JUNIT)
    if runner := _last_runner(last):
        separator = "-- " if other and other[1] == "npm" else ""
        return Command(runner.variables + manager.run_tests(separator + runner.arguments), ABOUT_JUNIT)
    called = {name for _, name in _RUNS_ANOTHER.findall(script)}
    everything = "; ".join([script, *map(package.script, called)])
    if _NODE_TEST.search(everything):
        # idkmesh gets results by wrapping the `node` on PATH. Yarn, tsx, c8 and nyc bypass that wrapper.
        if manager.name != "yarn" and not re.search(r"(?<!\S)(tsx|c8|nyc) ", everything):
            return Command(manager.run_tests(), ABOUT_PER_TEST_RESULTS)
        if "--test-reporter" not in everything:
            return Command(f"NODE_OPTIONS={_NODE_REPORTERS} {manager.run_tests()}", ABOUT_JUNIT)
    # tape prints each test's result, unless the script pipes the output into a formatter.
    is_tape = any(_program(each) == "tape" for each in re.split(r"&&|;", everything) if "|" not in each)
    return Command(
        f"CI=true {manager.run_tests()}", ABOUT_PER_TEST_RESULTS if is_tape else ABOUT_EXIT_CODE_ONLY
    )


def _adapted(package: Package, script: str) -> str | None:
    """A rewritten script, for a runner that would ignore or refuse the reporter as an extra argument."""
    if _last_command(script) == "ts-scripts test":
        # These are the steps of `ts-scripts test`. The style check comes last, so that a failure of it leaves a report.
        specs = f"CI=true ts-scripts specs --coverage -- {RUNNERS[0].arguments}"
        return script.replace(
            "ts-scripts test", f"ts-scripts build --no-clean && {specs} && ts-scripts check"
        )
    # Before version 7, Mocha may refuse a second reporter, and may know only the plural `--reporter-options`.
    is_old = re.match(r"[\^~=v]*([1-6])(?!\d)", package.dependencies.get("mocha", ""))
    if is_old and (runner := _last_runner(script)) and runner.program == "mocha":
        # Mocha 6's xunit reporter crashes, with exit code 0, when it makes a diff of values that are not strings.
        arguments = "--no-diff " * (is_old[1] == "6") + runner.arguments.replace("-option ", "-options ")
        return f"{_MOCHA_REPORTER.sub('', script)} {arguments}"
    return None


def _with_local_programs(package: Package) -> str:
    """The command that puts the package's and the workspace's programs on PATH, as `npm run` does."""
    root = "/.." * len(PurePosixPath(package.folder).parts)
    folders = dict.fromkeys(f"$PWD{each}/node_modules/.bin" for each in ("", root))
    return f'export PATH="{":".join(folders)}:$PATH"'


def _test_script(package: Package) -> str:
    script = package.script("test").strip()
    return "" if "no test specified" in script else script


def _last_command(script: str) -> str:
    return re.split(r"[&|;]", script)[-1].strip()


def _last_runner(script: str) -> Runner | None:
    """The runner in the script's last command, which is the only command that extra arguments reach."""
    command = _last_command(script)
    if re.search(r"(^| )bun test( |$)", command):
        return _BUN
    matching = (runner for runner in RUNNERS if runner.program == _program(command))
    return None if "--" in command.split() else next(matching, None)


def _program(command: str) -> str:
    words = (word for word in command.split() if not _WRAPPER.fullmatch(word))
    return next(words, "").rpartition("/")[2].removesuffix(".js")


def _without_a_script(package: Package) -> Command | None:
    sources = [
        path for path in package.files.named("*.js", "*.mjs", "*.cjs", "*.ts") if re.search("test|spec", path)
    ]
    for runner in RUNNERS:
        if sources and runner.program in package.dependencies:
            return Command(f"{runner.variables}npx --no -- {runner.program} {runner.arguments}", ABOUT_JUNIT)
    if any("bun:test" in package.files.text(path) for path in sources[:20]):
        return Command(f"{_BUN.variables}bun test {_BUN.arguments}", ABOUT_JUNIT)
    uses_node_test = any("node:test" in package.files.text(path) for path in sources[:20])
    return Command("node --test", ABOUT_PER_TEST_RESULTS) if uses_node_test else None


def only_delegates(top: Package) -> bool:
    """Whether a workspace's root has no tests of its own, and at most runs those of its members."""
    script = _test_script(top)
    is_runner = _last_runner(script) or _NODE_TEST.search(script)
    return not script or (bool(_DELEGATES.search(_last_command(script))) and not is_runner)


def searches_every_folder(top: Package) -> bool:
    return _last_command(_test_script(top)) in ("jest", "vitest", "vitest run", "node --test")


def reporters_setup(checks: Iterable[Command]) -> list[str]:
    """The command that installs jest-junit outside the checkout, if a check needs it. Jest has no JUnit reporter."""
    wanted = any(_JEST_JUNIT in check.run for check in checks)
    return ["npm install --global --prefix ~/.local jest-junit@16"] * wanted
