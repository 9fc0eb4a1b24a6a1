"""What `init` learns from a project's workflows, tox, nox, pre-commit and package scripts."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from idkmesh.service.onboarding.templates import project_file
from tests.service.onboarding import samples
from tests.service.onboarding.samples import package
from tests.service.onboarding.test_detect import PACKAGED, policy, propose, runs, with_pyproject


def workflow(*steps, on="push", **job):
    steps = [{"run": step} if isinstance(step, str) else step for step in steps]
    return {".github/workflows/ci.yml": json.dumps({"on": on, "jobs": {"a": {"steps": steps, **job}}})}


def hooks(*listed, rev="v1.2.3"):
    return {".pre-commit-config.yaml": json.dumps({"repos": [{"rev": rev, "hooks": listed}]})}


def node(test="vitest", **scripts):
    tools = dict.fromkeys(("eslint", "prettier", "typescript"), "*")
    return {"package.json": package(test=test, scripts=scripts, devDependencies=tools), "src/a.ts": ""}


def lints(files):
    checks = policy(files).checks.values()
    return [check.run.replace(". .venv/bin/activate && ", "") for check in checks if check.lint]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (with_pyproject("[tool.ruff]\nfix = true\n[tool.mypy]\nfiles = ['src']"), ["ruff check --no-fix", "mypy"]),
        (PACKAGED | workflow("uv run --locked --group mypy python -m mypy --strict src"), ["mypy --strict src"]),
        (PACKAGED | workflow({"uses": "astral-sh/ruff-action@v3"}), ["ruff check --no-fix"]),
        (PACKAGED | workflow("make lint") | {"Makefile": "lint: a\n\t@black .\na:\n\tflake8 .\n"},
         ["flake8 src tests", "black --check ."]),
        (PACKAGED | {"tox.ini": "[testenv:lint]\ncommands = flake8 {posargs:src}"}, ["flake8 src"]),
        (PACKAGED | {"noxfile.py": "def a(s): s.run('pylint', 'src', *s.posargs)"}, ["pylint src"]),
        (PACKAGED | hooks({"id": "ruff", "args": ["--fix"]}, {"id": "ruff-format"}),
         ["ruff check --no-fix", "ruff format --check"]),
        (PACKAGED | {".gitlab-ci.yml": "types:\n  script:\n    - mypy src"}, ["mypy src"]),
        (node(lint="eslint --fix 'src/**/*.ts' && tsc"),
         ["node_modules/.bin/eslint 'src/**/*.ts'", "node_modules/.bin/tsc --noEmit"]),
        (node(format="prettier --write .") | workflow("npm run format"), ["node_modules/.bin/prettier --check ."]),
        (samples.RUST | workflow("cargo fmt --all -- --check", "cargo clippy -- -D warnings"),
         ["cargo fmt --check --all", "cargo clippy --offline -- -D warnings"]),
        (samples.GO | workflow("go vet ./...", 'test -z "$(gofmt -s -w .)"'),
         ["go vet ./...", '(files=$(gofmt -l -s . 2>&1); echo "$files"; test -z "$files")']),
    ],
)  # fmt: skip
def test_the_projects_linters_become_checks_that_write_nothing(files, expected):
    assert lints(files) == expected
    assert "tests" in runs(files)


@pytest.mark.parametrize(
    "files",
    [
        PACKAGED | workflow("pip install ruff mypy", "twine upload dist/*", "./deploy.sh", "echo mypy"),
        PACKAGED | workflow("mypy src", on={"release": ""}),
        PACKAGED | workflow("mypy src || true", {"run": "flake8", "continue-on-error": True}),
        PACKAGED | workflow("mypy ${{ matrix.folder }}", "flake8 --output-file=report src"),
        PACKAGED | workflow("cd docs\nmypy ."),
        node(format="prettier --write .", **{"lint:fix": "eslint --fix ."}),
        node(test="npm run lint && vitest", lint="eslint ."),
        node(lint="npm run lint"),
    ],
)
def test_no_other_command_is_copied(files):
    assert list(runs(files)) == ["tests"]
    assert "No lint, format or type check was recognised" in project_file(propose(files))


def test_a_tool_is_installed_in_its_pinned_version_before_the_project_and_may_fail_to_install():
    setup = policy(PACKAGED | hooks({"id": "mypy", "additional_dependencies": ["types-six", "six"]})).setup
    assert setup.startswith(
        "uv venv && (uv pip install mypy==1.2.3 types-six || true) && uv pip install -e ."
    )


def test_a_step_belongs_to_the_project_in_its_folder():
    files = {f"{folder}/{path}": text for folder in "ab" for path, text in samples.GO.items()}
    found = runs(files | workflow({"run": "go vet ./...", "working-directory": "./b"}))
    assert list(found) == ["go-a", "go-b", "vet-b"] and found["vet-b"] == "cd ./b && go vet ./..."


@pytest.mark.parametrize(
    ("commands", "ending"),
    [
        ("coverage run --source calc ./runtests.py --testrunner xml.Runner {posargs}", "python runtests.py"),
        (
            "django-admin test --settings tests.settings tests",
            "-m django test --settings=tests.settings tests",
        ),
        ("\n  python runtests.py\n  pytest", "python -m pytest -q"),
    ],
)
def test_the_projects_own_runner_replaces_pytest(commands, ending):
    files = PACKAGED | {"runtests.py": "", "tox.ini": f"[testenv]\ncommands = {commands}"}
    assert runs(files)["tests"].endswith(ending)


def test_cmake_is_preferred_and_gets_the_options_that_ci_always_sets():
    options = "".join(
        f'option({name} "" OFF)\n' for name in ("UTILS", "SHARED", "USE_VALGRIND", "FUZZ_TESTS")
    )
    files = samples.MESON | samples.CMAKE | {"CMakeLists.txt": samples.CMAKE["CMakeLists.txt"] + options}
    ci = workflow("cmake -DUTILS=ON -DSHARED=ON -DUSE_VALGRIND=ON", "cmake -DUTILS=ON -DSHARED=OFF")
    (run,) = runs(files | ci).values()
    assert '" -DCALC_BUILD_TESTS=ON -DUTILS=ON && ' in run and "ctest" in run


def test_a_second_build_tool_counts_only_if_ci_runs_it():
    assert list(runs(PACKAGED | samples.CMAKE)) == ["tests"]
    assert list(runs(PACKAGED | samples.CMAKE | workflow("ctest"))) == ["python", "cmake"]


def test_a_project_without_known_tests_is_told_so():
    found = propose({"pyproject.toml": "[tool.ruff]", "Makefile": "", "a.py": ""})
    assert not found.checks and found.notes[-1].startswith("No tests were recognised")


WORDS = "mypy eslint make npm run lint cd .. && | $(x) ' \" \\ \n \0 {posargs} --fix python -m yarn exec é #"


@given(st.lists(st.sampled_from(WORDS.split(" "))).map(" ".join))
def test_any_script_gives_a_file_that_loads(script):
    files = (
        PACKAGED | node(lint=script) | workflow(script) | hooks({"id": "mypy", "args": [script]}, rev=script)
    )
    assert policy(
        files | {"Makefile": f"lint:\n\t{script}", "tox.ini": f"[testenv]\ncommands={script}"}
    ).checks
