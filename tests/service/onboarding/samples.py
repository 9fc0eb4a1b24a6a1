"""Small projects of each kind. One source file holds `40 + 2`, and a test wants 42."""

import json
from pathlib import Path

ANSWER, WRONG = "40 + 2", "40 + 3"

MODULE = f"def answer():\n    return {ANSWER}\n"
PYTEST = "from calc import answer\n\ndef test_answer():\n    assert answer() == 42\n"
UNITTEST = """import unittest
from calc import answer

class Answer(unittest.TestCase):
    def test_answer(self):
        self.assertEqual(answer(), 42)
"""
PROJECT = '[project]\nname = "calc"\nversion = "1"\nrequires-python = ">=3.9"\n'
HATCH = '[build-system]\nrequires = ["hatchling"]\nbuild-backend = "hatchling.build"\n'
SETUPTOOLS = '[build-system]\nrequires = ["setuptools"]\nbuild-backend = "setuptools.build_meta"\n'
SRC = {"src/calc/__init__.py": MODULE, "tests/test_calc.py": PYTEST}
EXTENSION = f"""#include <Python.h>
static PyObject *answer(PyObject *self, PyObject *args) {{ return PyLong_FromLong({ANSWER}); }}
static PyMethodDef methods[] = {{{{"answer", answer, METH_NOARGS, ""}}, {{NULL}}}};
static struct PyModuleDef module = {{PyModuleDef_HEAD_INIT, "calc", "", -1, methods}};
PyMODINIT_FUNC PyInit_calc(void) {{ return PyModule_Create(&module); }}
"""

PYTHON = {
    "unpackaged": {"calc.py": MODULE, "tests/test_calc.py": PYTEST},
    "unpackaged_src": SRC,
    "unittest_only": {"calc.py": MODULE, "tests.py": UNITTEST},
    "requirements": {
        "calc.py": MODULE,
        "test_calc.py": "import six\n" + PYTEST,
        "requirements-dev.txt": "-r requirements/more.txt\n",
        "requirements/more.txt": "six\n",
    },
    "flat_modules": {
        "pyproject.toml": PROJECT + 'dependencies = ["six"]\n' + SETUPTOOLS,
        "calc.py": "import six\nimport units\n" + MODULE,
        "units.py": "",
        "tests/test_calc.py": PYTEST,
    },
    "pipfile": {
        "calc.py": MODULE,
        "test_calc.py": "import six\n" + PYTEST,
        "Pipfile": '[packages]\nsix = "*"',
    },
    "dependency_group": SRC
    | {
        "pyproject.toml": PROJECT + HATCH + '[dependency-groups]\ntest = ["six"]\n',
        "tests/conftest.py": "import six\n",
    },
    "copied_dependency": {
        "requirements.txt": "./libs/calc\n",
        "libs/calc/pyproject.toml": PROJECT + HATCH,
        "libs/calc/calc.py": MODULE,
        "test_calc.py": PYTEST,
    },
    "compiled": {
        "setup.py": "from setuptools import *\n"
        "setup(name='calc', ext_modules=[Extension('calc', ['calc.c'])])",
        "calc.c": EXTENSION,
        "tests/test_calc.py": PYTEST,
    },
    "installed_script": {
        "setup.py": "from setuptools import setup\nsetup(name='calc', py_modules=[], scripts=['bin/calc'])",
        "bin/calc": f"#!/usr/bin/env python\nprint({ANSWER})\n",
        "test_calc.py": "from subprocess import getoutput\n"
        "def test_it():\n    assert getoutput('calc') == '42'",
    },
    "uv_workspace": {
        "pyproject.toml": '[tool.uv.workspace]\nmembers = ["packages/*"]\n',
        **{f"packages/calc/{path}": text for path, text in SRC.items()},
        "packages/calc/pyproject.toml": PROJECT + HATCH,
        "packages/app/pyproject.toml": PROJECT.replace("calc", "app")
        + 'dependencies = ["calc"]\n[tool.uv.sources]\ncalc = { workspace = true }\n',
        "packages/app/tests/test_calc.py": PYTEST,
    },
    "poetry": SRC
    | {
        "pyproject.toml": '[tool.poetry]\nname = "calc"\nversion = "1"\n'
        '[tool.poetry.dependencies]\npython = "^3.9"\n'
        '[tool.poetry.group.test]\noptional = true\ndependencies = { six = "*" }\n'
        '[build-system]\nrequires = ["poetry-core"]\nbuild-backend = "poetry.core.masonry.api"\n',
        "tests/conftest.py": "import six\n",
    },
}


def package(name="calc", test=None, **keys):
    scripts = keys.pop("scripts", {}) | ({"test": test} if test else {})
    return json.dumps({"name": name, "version": "1.0.0", "scripts": scripts, **keys})


def js_test(source, imports=""):
    return f"{imports}\nit('answers', () => require('node:assert').equal(require('{source}').answer(), 42));"


JS = f"exports.answer = () => {ANSWER};\n"
NODE_TEST = "const { it } = require('node:test');"
COPY = "mkdir -p dist && cp source.js dist/index.js"


def workspace(link):
    return {
        "packages/app/package.json": package("app", "node --test", dependencies={"calc": link}),
        "packages/app/app.test.js": js_test("calc", NODE_TEST),
        "packages/calc/package.json": package(
            test="mocha", main="dist/index.js", scripts={"build": COPY}, devDependencies={"mocha": "10"}
        ),
        "packages/calc/source.js": JS,
        "packages/calc/test/calc.js": js_test(".."),
    }


NODE = {
    "node_test": {
        "package.json": package(test="node --test"),
        "index.js": JS,
        "calc.test.js": js_test("./index.js", NODE_TEST),
    },
    "tsx": {
        "package.json": package(test="tsx --test calc.test.ts", devDependencies={"tsx": "4"}),
        "index.js": JS,
        "calc.test.ts": js_test("./index.js", NODE_TEST),
    },
    "jest": {
        "package.json": package(
            test="npm run unit", scripts={"unit": "jest"}, devDependencies={"jest": "29"}
        ),
        "index.js": JS,
        "calc.test.js": js_test("./index.js"),
    },
    "vitest": {
        "package.json": package(test="vitest", devDependencies={"vitest": "2"}),
        "index.js": JS,
        "calc.test.js": js_test("./index.js", "import { it } from 'vitest';"),
    },
    "built_on_install": {
        "package.json": package(
            test="mocha", scripts={"build": COPY, "prepare": "npm run build"}, devDependencies={"mocha": "10"}
        ),
        "source.js": JS,
        "test/calc.js": js_test("../dist"),
    },
    "npm_workspace": workspace("*")
    | {"package.json": package("top", "npm test --workspaces", workspaces=["packages/*"])},
    "pnpm_workspace": workspace("workspace:*")
    | {"package.json": package("top", "pnpm -r test"), "pnpm-workspace.yaml": "packages:\n  - packages/*\n"},
    "yarn_workspace": workspace("1.0.0")
    | {
        "package.json": package("top", private=True, workspaces=["packages/*"], packageManager="yarn@1.22.22")
    },
}

RUST = {
    "Cargo.toml": '[workspace]\nmembers = ["crates/*"]\nresolver = "2"\n',
    "crates/calc/Cargo.toml": '[package]\nname = "calc"\nversion = "0.1.0"\nedition = "2021"\n',
    "crates/calc/src/lib.rs": f"pub fn answer() -> u8 {{ {ANSWER} }}\n",
    "crates/calc/tests/calc.rs": "#[test]\nfn answers() { assert_eq!(calc::answer(), 42) }\n",
}

GO = {
    "go.mod": "module example.invalid/calc\n\ngo 1.19\n",
    "calc.go": f"package calc\n\nfunc Answer() int {{ return {ANSWER} }}\n",
    "calc_test.go": 'package calc\n\nimport "testing"\n\n'
    "func TestAnswer(t *testing.T) {\n\tif Answer() != 42 {\n\t\tt.Fail()\n\t}\n}\n",
}

MIXED = {
    "pyproject.toml": "[tool.ruff]\n",
    **{f"back end/{path}": text for path, text in PYTHON["dependency_group"].items()},
    **{f"web/{path}": text for path, text in NODE["node_test"].items()},
}

C = {
    "calc.c": f"int answer(void) {{ return {ANSWER}; }}\n",
    "tests/test_calc.c": "int answer(void);\nint main(void) { return answer() != 42; }\n",
}
CMAKE = C | {
    "Makefile": "test:\n\ttrue\n",
    "CMakeLists.txt": """cmake_minimum_required(VERSION 3.10)
project(calc C)
option(CALC_BUILD_TESTS "Build the tests" OFF)
if(CALC_BUILD_TESTS)
  enable_testing()
  add_executable(test_calc calc.c tests/test_calc.c)
  add_test(NAME answers COMMAND test_calc)
endif()
""",
}
MESON = C | {
    "meson.build": "project('calc', 'c')\ntest('answers', executable('t', 'calc.c', 'tests/test_calc.c'))\n"
}
RUBY = {"lib/calc.rb": f"def answer = {ANSWER}\n"}
RUBY_TEST = (
    "require '{}'\nrequire 'calc'\nclass CalcTest < {}\n  def test_answer = assert_equal(42, answer)\nend\n"
)
MINITEST = RUBY | {"test/calc_test.rb": RUBY_TEST.format("minitest/autorun", "Minitest::Test")}
RAKEFILE = "require 'rake/testtask'\nRake::TestTask.new { |t| t.pattern = 'test/*_test.rb' }\n"
RSPEC = RUBY | {
    "Gemfile": "gem 'rspec'\n",
    "spec/calc_spec.rb": "require 'calc'\nRSpec.describe('calc') { it('answers') { expect(answer).to eq 42 } }\n",
}
JAVA = {
    "src/main/java/Calc.java": f"class Calc {{ static int answer() {{ return {ANSWER}; }} }}\n",
    "src/test/java/CalcTest.java": "public class CalcTest { @org.junit.Test public void answers() "
    "{ org.junit.Assert.assertEquals(42, Calc.answer()); } }\n",
}
DEBIAN_PLUGINS = "".join(
    f"<plugin><artifactId>maven-{name}-plugin</artifactId><version>{jar.parent.name}</version></plugin>"
    for name in ("resources", "compiler", "surefire")
    for jar in Path("/usr/share/maven-repo/org/apache/maven/plugins").glob(f"maven-{name}-plugin/*/*.jar")
)
MAVEN = JAVA | {
    ".mvn/maven.config": "--offline\n-Dmaven.repo.local=/usr/share/maven-repo\n",
    "pom.xml": f"""<project><modelVersion>4.0.0</modelVersion>
<groupId>calc</groupId><artifactId>calc</artifactId><version>1</version>
<properties><maven.compiler.source>8</maven.compiler.source><maven.compiler.target>8</maven.compiler.target></properties>
<dependencies><dependency><groupId>junit</groupId><artifactId>junit</artifactId><version>4.x</version></dependency>
</dependencies><build><plugins>{DEBIAN_PLUGINS}</plugins></build></project>
""",
}
BUILT = {
    "cmake": ("cmake", CMAKE),
    "meson": ("meson", MESON),
    "minitest": ("rake", MINITEST | {"Rakefile": RAKEFILE, "Gemfile": "gem 'minitest'\ngem 'rake'\n"}),
    "test_unit": (
        "ruby",
        RUBY | {"Rakefile": "", "test/test_calc.rb": RUBY_TEST.format("test/unit", "Test::Unit::TestCase")},
    ),
    "rspec": ("rspec", RSPEC),
    "phpunit": (
        "phpunit",
        {
            "composer.json": json.dumps({"autoload": {"classmap": ["src"]}}),
            "src/Calc.php": f"<?php class Calc {{ static function answer() {{ return {ANSWER}; }} }}\n",
            "tests/CalcTest.php": "<?php class CalcTest extends PHPUnit\\Framework\\TestCase "
            "{ function testAnswer() { $this->assertSame(42, Calc::answer()); } }\n",
        },
    ),
    "bun": (
        "bun",
        {
            "package.json": package(test="bun test", packageManager="bun@1.3.0"),
            "index.js": JS,
            "calc.test.js": "import { expect, it } from 'bun:test';\nimport { answer } from './index.js';\n"
            "it('answers', () => expect(answer()).toBe(42));\n",
        },
    ),
    "maven": ("mvn", MAVEN),
    "gradle": (
        "gradle",
        JAVA
        | {
            "build.gradle": "apply plugin: 'java'\ndependencies { testImplementation "
            "files('/usr/share/java/junit4.jar', '/usr/share/java/hamcrest.jar') }\n"
        },
    ),
}
"""For each kind: the program that it needs, and its files."""
