"""Detection on files in memory. test_real_projects.py runs what it proposes."""

import json
import shlex
import subprocess
import tomllib

import pytest
import tomli_w
from hypothesis import given
from hypothesis import strategies as st
from pathspec import GitIgnoreSpec

from idkmesh.domain.project import ProjectPolicy
from idkmesh.service.onboarding.detect import MAX_PROJECTS, detect
from idkmesh.service.onboarding.files import Files
from idkmesh.service.onboarding.plan import Context
from idkmesh.service.onboarding.templates import project_file
from tests.service.onboarding import samples
from tests.service.onboarding.samples import HATCH, PROJECT, PYTEST, SETUPTOOLS, SRC, package

EVERY_PROGRAM = {"python3", "uv", "poetry", "node", "npm", "pnpm", "yarn", "cargo", "go", "make", "cmake"}
ALL_SAMPLES = samples.PYTHON | samples.NODE | {"rust": samples.RUST, "go": samples.GO, "mixed": samples.MIXED}
ALL_SAMPLES |= {kind: files for kind, (_, files) in samples.BUILT.items()}
PACKAGED = SRC | {"pyproject.toml": PROJECT + HATCH}


def propose(files, without=(), **facts):
    context = Context(has=(EVERY_PROGRAM - set(without)).__contains__, **facts)
    return detect(Files.of(files, files.__getitem__), context)


def policy(files, **options):
    """What idkmesh reads back from the file that `init` would write."""
    return ProjectPolicy.model_validate(tomllib.loads(project_file(propose(files, **options))))


def runs(files):
    return {name: check.run for name, check in policy(files).checks.items()}


def sets_up_again(files, changed):
    return GitIgnoreSpec.from_lines(policy(files).setup_inputs).match_file(changed)


def with_pyproject(more, **files):
    return SRC | {"pyproject.toml": PROJECT + HATCH + more} | files


@pytest.mark.parametrize("kind", ALL_SAMPLES)
def test_a_person_can_append_any_other_table(kind):
    text = project_file(propose(ALL_SAMPLES[kind]))
    assert tomllib.loads(text).keys() <= {"setup", "setup_inputs", "build", "checks"}
    text += '[limits]\nmax_runs = 2\n[policy]\nspend_usd_max = 1\n[env]\nA = "b"\n'
    assert ProjectPolicy.model_validate(tomllib.loads(text)).checks


def test_the_commented_examples_are_valid_settings():
    lines = project_file(propose({})).splitlines()
    examples = [line[2:] for line in lines if line.startswith("# [") or " = " in line]
    loaded = ProjectPolicy.model_validate(tomllib.loads("\n".join(examples)))
    assert loaded.setup and loaded.build and loaded.checks
    assert loaded.policy.protected == ProjectPolicy().policy.protected


@pytest.mark.parametrize(
    ("files", "installs"),
    [
        (PACKAGED, "-e . pytest"),
        (with_pyproject("[project.optional-dependencies]\ntest = []\ndev = []"), "-e '.[test]' pytest"),
        (with_pyproject("[project.optional-dependencies]\ndocs = []\ndev = []"), "-e '.[dev]' pytest"),
        (with_pyproject("[dependency-groups]\ntests = []\ndev = []"), "-e . --group tests pytest"),
        (with_pyproject('[tool.pytest.ini_options]\naddopts = ["--cov=calc"]'), "-e . pytest pytest-cov"),
        (with_pyproject('[tool.hatch.envs.test]\ndependencies = ["six"]'), "-e . six pytest"),
        (PACKAGED | {"tests/conftest.py": "import hypothesis"}, "-e . pytest hypothesis"),
        (
            PACKAGED
            | {
                "tox.ini": "[testenv]\ndeps =\n  pytest>=8  # why\n  py27: mock\n  -r{toxinidir}/ci.txt",
                "ci.txt": "",
            },
            "-e . -r ci.txt 'pytest>=8'",
        ),
        (
            PACKAGED
            | {"noxfile.py": "def tests(session):\n    session.install('-e', '.', 'six', '-c', 'x')"},
            "-e . six pytest",
        ),
        (SRC | {"setup.py": "more = {'testing': []}\nsetup(extras_require=more)"}, "-e '.[testing]' pytest"),
        (SRC | {"setup.py": "", "setup.cfg": "[options.extras_require]\ntest = a"}, "-e '.[test]' pytest"),
        (
            SRC | {"requirements.txt": "", "requirements/test.txt": ""},
            "-r requirements.txt -r requirements/test.txt pytest",
        ),
        (SRC | {"Pipfile": '[packages]\nsix = "*"\nattrs = { version = ">=23" }'}, "six 'attrs>=23' pytest"),
        ({"pyproject.toml": PROJECT + 'dependencies = ["six"]', "test_app.py": PYTEST}, "six pytest"),
    ],
)
def test_python_dependencies_come_from_wherever_the_project_lists_them(files, installs):
    assert policy(files).setup == f"uv venv && uv pip install {installs}"


LAYOUTS = [
    (SETUPTOOLS, "calc.py units.py", False),
    ("", "calc.py test_calc.py", False),
    ("", "calc/__init__.py data/rates.csv", False),
    (HATCH, "app.py units.py", False),
    (SETUPTOOLS, "calc.py conftest.py noxfile.py docs/conf.py .github/ci.yml", True),
    (SETUPTOOLS, "calc/__init__.py app.py units.py sample-data/rates.csv", True),
    (SETUPTOOLS, "src/calc.py src/units.py app.py more.py", True),
    (SETUPTOOLS + '[tool.setuptools]\npy-modules = ["calc", "units"]', "calc.py units.py", True),
    (
        SETUPTOOLS + '[tool.setuptools.packages.find]\ninclude = ["calc"]',
        "calc/__init__.py data/rates.csv",
        True,
    ),
    (HATCH, "calc.py units.py", True),
    (HATCH + '[tool.hatch.build.targets.wheel]\ninclude = ["*.py"]', "app.py units.py", True),
]


@pytest.mark.parametrize(("settings", "paths", "is_installed"), LAYOUTS)
def test_a_project_is_installed_only_if_its_backend_accepts_the_layout(settings, paths, is_installed):
    files = dict.fromkeys(paths.split(), "") | {"tests/test_calc.py": PYTEST}
    files["pyproject.toml"] = f'{PROJECT}dependencies = ["six"]\n{settings}'
    assert policy(files).setup == f"uv venv && uv pip install {'-e .' if is_installed else 'six'} pytest"
    with_uv_lock = policy(files | {"uv.lock": ""}).setup
    assert ("--no-install-project" in with_uv_lock) == (bool(settings) and not is_installed)


@pytest.mark.parametrize("options", [{"without": ["uv"]}, {"pip_has_own_index": True}])
def test_pip_is_used_where_uv_is_missing_or_would_miss_the_index(options):
    setup = policy(PACKAGED, **options).setup
    assert setup == "python3 -m venv .venv && .venv/bin/python -m pip install -e . pytest"


@pytest.mark.parametrize(
    ("files", "ending"),
    [
        (PACKAGED | {"uv.lock": ""}, "uv sync --inexact --frozen"),
        (samples.PYTHON["uv_workspace"], "uv sync --inexact --all-packages && rm uv.lock"),
        (samples.PYTHON["poetry"], "--with test && rm poetry.lock"),
        (samples.PYTHON["poetry"] | {"poetry.lock": ""}, "--with test"),
        (
            samples.NODE["jest"] | {"package.json": package(test="x", dependencies={"x": "1"})},
            "--no-package-lock --no-audit --no-fund",
        ),
        (samples.NODE["vitest"] | {"package-lock.json": ""}, "npm ci --no-audit --no-fund"),
        (samples.NODE["vitest"] | {"pnpm-lock.yaml": ""}, "pnpm install --frozen-lockfile"),
        (samples.NODE["vitest"] | {"yarn.lock": ""}, "yarn install --frozen-lockfile"),
        (samples.NODE["vitest"] | {"yarn.lock": "__metadata:"}, "yarn install --immutable"),
        (samples.NODE["pnpm_workspace"], "pnpm install --no-lockfile"),
    ],
)
def test_setup_obeys_a_lock_file_and_leaves_no_new_one(files, ending):
    assert policy(files).setup.endswith(ending)


def test_a_name_that_is_the_projects_own_is_never_asked_of_an_index():
    top = '[project]\nname = "top"\ndependencies = ["calc"]\noptional-dependencies.test = ["Top[more]"]\n'
    workspace = samples.PYTHON["uv_workspace"]
    assert "calc" not in policy(workspace | {"pyproject.toml": top + workspace["pyproject.toml"]}).setup
    assert policy(SRC | {"pyproject.toml": top}).setup.endswith("install calc pytest")


def test_requirements_with_hashes_are_installed_apart():
    setup = policy(PACKAGED | {"requirements-test.txt": "six==1.17.0 --hash=sha256:00"}).setup
    assert setup.endswith("install -r requirements-test.txt && uv pip install -e . pytest")


def test_a_missing_installer_is_fetched_in_the_version_that_wrote_the_lock():
    files = samples.NODE["vitest"] | {"pnpm-lock.yaml": "lockfileVersion: '6.0'"}
    assert "--prefix ~/.local pnpm@8 &&" in policy(files, without=["pnpm"]).setup
    assert propose(samples.GO, without=["go"]).notes == ("`go` is not on PATH. Install it.",)


@pytest.mark.parametrize("kind", ["compiled", "installed_script"])
def test_what_an_install_compiles_or_copies_is_built_again_on_every_tree(kind):
    found = policy(samples.PYTHON[kind])
    assert " -e " not in found.setup
    assert found.build.endswith("--offline --no-deps --no-build-isolation -e .")


def test_setup_runs_again_for_what_it_read_or_copied_and_for_nothing_else():
    assert sets_up_again(samples.PYTHON["requirements"], "requirements/more.txt")
    assert sets_up_again(samples.PYTHON["copied_dependency"], "libs/calc/calc.py")
    assert sets_up_again(PACKAGED | {"requirements-test.txt": ".[test]"}, "src/calc/__init__.py")
    assert sets_up_again({"package.json": package(test="x", dependencies={"a": "file:./a"})}, "a/index.js")
    assert sets_up_again(samples.MIXED, "back end/pyproject.toml")
    assert sets_up_again({f"[a]/{path}": text for path, text in samples.GO.items()}, "[a]/go.mod")
    assert not sets_up_again(PACKAGED, "src/calc/__init__.py")


def test_a_version_from_git_is_supplied_only_where_there_is_no_tag():
    files = with_pyproject("[tool.setuptools_scm]")
    assert "SETUPTOOLS_SCM_PRETEND_VERSION_FOR_CALC=9999 uv" in policy(files).setup
    assert "_CALC=2.1.0 uv" in policy(files | {"PKG-INFO": "Name: calc\nVersion: 2.1.0; id\n"}).setup
    assert "PRETEND" not in policy(files, has_version_tag=True).setup


@pytest.mark.parametrize(
    ("files", "ending"),
    [
        (SRC, 'PYTHONPATH="$PWD/src" python -m pytest -q'),
        (samples.PYTHON["unittest_only"], "-q -o 'python_files=test_*.py *_test.py test*.py'"),
        (PACKAGED | {"src/calc/testing.py": "def helper(): ..."}, "pytest -q"),
        (PACKAGED | {"examples/a/test_a.py": PYTEST}, "pytest -q --ignore=examples"),
        ({"manage.py": "", "shop/tests.py": samples.UNITTEST}, "python manage.py test"),
        ({"Makefile": "lint test: all\n\t./run"}, "make test"),
        ({"Makefile": "check:\n\t./run", "setup.py": ""}, ". .venv/bin/activate && make check"),
        ({"package.json": package(test="eslint . && c8 mocha -R dot")}, "/mocha.xml"),
        ({"package.json": package(test="mocha && eslint .")}, "CI=true npm test"),
        (
            {"package.json": package(test="npm run a && tsc", scripts={"a": "c8 node --test"})},
            'xml" npm test',
        ),
        ({"package.json": package(), "a.test.js": samples.NODE_TEST}, "node --test"),
        (samples.RUST, "cargo test --workspace --offline --no-fail-fast"),
    ],
)
def test_the_check_finds_the_projects_tests(files, ending):
    assert runs(files)["tests"].endswith(ending)


@pytest.mark.parametrize(
    "files",
    [
        {"README.md": "", "tool.py": ""},
        {"setup.py": "", "pytest.ini": "[pytest]\ntestpaths = tests"},
        {"Makefile": "test := 1\nall:\n\ttrue"},
        {"package.json": package(test='echo "Error: no test specified" && exit 1')},
        {f"examples/{path}": text for path, text in (samples.GO | PACKAGED).items()},
    ],
)
def test_no_check_is_invented(files):
    assert runs(files) == {}


def test_a_bare_exit_code_is_said_to_be_one():
    assert "only an exit code" in project_file(propose({"package.json": package(test="ava")}))


def test_a_workspace_has_a_check_for_each_member_and_builds_in_order():
    files = samples.NODE["pnpm_workspace"] | {
        "pnpm-workspace.yaml": "packages: ['./packages/*', '!**/old/**']",
        "packages/app/package.json": package(
            "app", "ava", main="out.js", scripts={"build": "tsc"}, dependencies={"calc": "*"}
        ),
        "packages/old/package.json": package("old"),
    }
    assert runs(files).keys() == {"node-packages-app", "node-packages-calc"}
    assert (
        policy(files).build
        == "(cd ./packages/calc && pnpm run build) && (cd ./packages/app && pnpm run build)"
    )


def test_each_project_of_a_mixed_repository_keeps_to_its_own_folder():
    files = PACKAGED | {
        f"{folder}/{path}": text for folder in ("a", "a/b") for path, text in samples.GO.items()
    }
    found = runs(files | {f"plugin/{path}": text for path, text in PACKAGED.items()})
    assert found.keys() == {"python", "python-plugin", "go-a", "go-a-b"}
    assert found["python"].endswith("--ignore=plugin")
    assert found["go-a-b"].startswith("cd ./a/b && ")


def test_projects_past_the_limit_are_left_out_with_a_note():
    found = propose(
        {f"m{n}/{path}": text for n in range(MAX_PROJECTS + 1) for path, text in samples.GO.items()}
    )
    assert len(found.checks) == MAX_PROJECTS and "first 20 projects" in found.notes[0]


def test_a_malformed_file_is_named_and_the_rest_is_still_found():
    found = propose(SRC | {"pyproject.toml": "[project", "package.json": "[" * 100_000, "tox.ini": "x"})
    assert [note.split()[0] for note in found.notes] == ["package.json", "pyproject.toml", "tox.ini"]
    assert [check.name for check in found.checks] == ["tests"]


ODD = [
    "$(touch hit)",
    "`touch hit`",
    "a; touch hit",
    "'; touch hit; '",
    '" {0} \\',
    "--help",
    "a\n[policy]",
    "é #",
]


@pytest.mark.parametrize("odd", ODD)
def test_odd_names_stay_text(odd, tmp_path):
    quoted = json.dumps(odd)
    files = {
        "pyproject.toml": f"[project]\nname = {quoted}\n[project.optional-dependencies]\n{quoted} = []\n"
        f"[build-system]\nrequires = ['cython', 'setuptools_scm', {quoted}]\n"
        f"[tool.tox.env_run_base]\nextras = [{quoted}]\ndeps = [{quoted}]",
        "test_a.py": "",
        "package.json": package(
            workspaces=["*"], packageManager=f"pnpm@1.2.3{odd}", dependencies={"a": f"file:{odd}"}
        ),
        f"{odd}/package.json": package(test="x", main="out.js", scripts={"build": "x"}),
        **{f"{odd}/{path}": text for path, text in (PACKAGED | samples.GO).items()},
    }
    found = policy(files, without=["pnpm"])
    assert found.policy == ProjectPolicy().policy
    (tmp_path / odd).mkdir()
    for folder in (tmp_path, tmp_path / odd):
        (folder / ".venv/bin").mkdir(parents=True)
        (folder / ".venv/bin/activate").touch()
    stand_ins = "".join(f"{name}() {{ :; }}; " for name in (*EVERY_PROGRAM, "python"))
    for line in filter(None, (found.setup, found.build, *(check.run for check in found.checks.values()))):
        assert "--help" not in shlex.split(line)
        subprocess.run(["sh", "-c", stand_ins + line], cwd=tmp_path, check=True)
    assert not list(tmp_path.rglob("hit"))


KEY_NAMES = """project name optional-dependencies dependency-groups test build-system requires tool uv
    workspace members sources path poetry group dependencies pytest addopts scripts workspaces main"""
KEYS = st.sampled_from(KEY_NAMES.split())
VALUES = st.recursive(
    st.one_of(st.booleans(), st.text(max_size=6), st.sampled_from(["*", "jest", "../..", "file:/"])),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=8,
)


@given(st.dictionaries(KEYS, VALUES, max_size=6), st.text(max_size=20))
def test_any_shape_of_manifest_gives_a_file_that_loads(manifest, text):
    files = dict.fromkeys(("pyproject.toml", "Cargo.toml", "Pipfile"), tomli_w.dumps(manifest))
    files |= dict.fromkeys(("package.json", "a/package.json", "pnpm-workspace.yaml"), json.dumps(manifest))
    files |= dict.fromkeys(("setup.py", "setup.cfg", "requirements.txt", "Makefile", f"{text}/go.mod"), text)
    found = policy(files | {"test_a.py": ""})
    assert found.checks
    GitIgnoreSpec.from_lines(found.setup_inputs)


def test_a_script_is_rewritten_only_if_its_runner_would_not_take_the_reporter():
    def check(script, **keys):
        return runs({"package.json": package(test=script, **keys)})["tests"]

    old = check(
        "eslint . && mocha -R spec --bail", devDependencies={"mocha": "^6.1"}, scripts={"pretest": "tsc"}
    )
    assert (
        "npm run pretest && eslint . && mocha --bail --no-diff --reporter xunit --reporter-options output="
        in old
    )
    assert check("mocha -R spec", devDependencies={"mocha": "10"}).startswith("npm test -- --reporter xunit")
    steps = check("ts-scripts test").split(" && ")
    assert (
        "specs --coverage -- --reporter=default --reporter=junit" in steps[2]
        and steps[3] == "ts-scripts check"
    )
