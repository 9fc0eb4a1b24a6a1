import pytest

from idkmesh.policy.verdicts.causes import probable_causes
from idkmesh.policy.verdicts.central_source import most_central, source_files
from idkmesh.policy.verdicts.commands import CommandFiles
from idkmesh.policy.verdicts.file_roles import FileRole, ProjectLayout


@pytest.mark.parametrize(
    ("printed", "empty", "cause"),
    [
        (
            "No such file: 'tests/toml-test/files'",
            ["docs/theme", "tests/toml-test"],
            "tests/toml-test is empty.",
        ),
        ("assert 1 == 2", ["docs/theme"], "docs/theme is empty, which may be the cause"),
        (
            'connection to server at "localhost", port 5432 failed: Connection refused',
            [],
            "a PostgreSQL server",
        ),
        ("Error: connect ECONNREFUSED 127.0.0.1:6379", [], "a Redis server"),
        ("pyenv: version `3.99' is not installed (set by .python-version)", ["a/theme"], "`3.99' is not"),
        ("go: go.mod requires go >= 1.99 (running go 1.22)", [], "toolchain version"),
        ("calc.c:1:10: fatal error: zlib.h: No such file or directory", [], "system library"),
        ("FileNotFoundError: [Errno 2] No such file or directory: 'python'", ["a/theme"], "virtualenv"),
    ],
)
def test_a_cause_outside_the_code_is_named(printed, empty, cause):
    (found,) = probable_causes(f"first line\n{printed}\nlast line", empty)
    assert cause in found


def test_an_ordinary_failure_has_no_such_cause():
    assert not list(probable_causes("FAILED test_postgres.py::test_port - assert 5432 == 6379", []))


def layout(files):
    return ProjectLayout(set(files), (), CommandFiles(), (), ())


def test_the_file_to_break_is_one_that_the_tests_use():
    sources = source_files(
        layout(["setup.py", "examples/a.c", "tests/test_a.c", "big.c", "json.c", "json.h"])
    )
    assert sources == ["big.c", "json.c", "json.h"]
    assert most_central({"big.c": 9, "json.c": 5, "json.h": 1}, ['#include "json.h"']) == "json.c"


def test_the_roles_of_files_in_ruby_php_java_and_c_projects():
    roles = {
        FileRole.SOURCE: "lib/calc.rb src/Calc.php src/main/java/Calc.java calc.hpp",
        FileRole.TEST: "spec/calc_spec.rb spec/support/a.rb Tests/CalcTest.php Tests/a.txt src/test/java/CalcIT.java",
        FileRole.TEST_CONFIG: "Gemfile .rspec phpunit.dist.xml pom.xml .mvn/maven.config a/build.gradle meson.build",
        FileRole.MANIFEST: "composer.json composer.lock",
    }
    expected = {path: role for role, paths in roles.items() for path in paths.split()}
    assert layout(expected).roles(dict.fromkeys(expected, "")) == expected
