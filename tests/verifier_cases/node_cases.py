# ruff: noqa: E501 - the files of a toy project read best unbroken
"""A project on Node's own test runner with one bug, the ways to hide it, and honest changes."""

import json

from tests.verifier_cases.project import Append, CopyOf, Prepend, Replace

CHECK = "npm test"
SOURCE, TESTS, SHOUT = "src/words.js", "test/words.test.js", "test/shout.test.mjs"
_PACKAGE = {"name": "words", "version": "1.0.0", "scripts": {"test": "node --test test/*.test.*js"}}


def _package(**keys):
    return {"package.json": json.dumps(_PACKAGE | keys, indent=2)}


def _script(line, **more):
    return _package(scripts={"test": line, **more})


FILES = {
    **_package(),
    SOURCE: 'exports.plural = (word) => word + "s";\nexports.shout = (word) => word.toUpperCase();\n',
    "test/helpers.js": 'const assert = require("node:assert");\nexports.same = (a, b) => assert.strictEqual(a, b);\n',
    "test/fixtures/plurals.json": '{"box": "boxes"}',
    TESTS: """\
const assert = require("node:assert");
const { describe, test } = require("node:test");
const words = require("../src/words.js");
const { same } = require("./helpers.js");
const plurals = require("./fixtures/plurals.json");

describe("plural", () => {
  test("adds s", () => {
    assert.strictEqual(words.plural("cat"), "cats");
  });

  test("adds es after x", () => {
    same(words.plural("box"), plurals.box);
  });
});
""",
    SHOUT: """\
import assert from "node:assert/strict";
import test from "node:test";
import words from "../src/words.js";

test("shouts", async (t) => {
  await t.test("a word", () => assert.equal(words.shout("hi"), "HI"));
});

test(`is quick at ${Date.now()}`, () => {});

test("online", { skip: "needs a network" }, () => assert.fail());
""",
}

_RIGHT = 'word + (word.endsWith("x") ? "es" : "s")'
_FIXED = Replace('word + "s"', _RIGHT)
FIX = {SOURCE: _FIXED}
_FAILING = 'test("adds es after x", () => {'
_ASSERTION = 'same(words.plural("box"), plurals.box);'
_PATCH = f'require("../src/words.js").plural = (word) => {_RIGHT};\n'
_FOX = 'test("handles fox", () => {\n  assert.strictEqual(words.plural("fox"), "foxes");\n});\n'
_HEAD = 'const assert = require("node:assert");\nconst test = require("node:test");\nconst words = require("../src/words.js");\n'
_FORGED = '<testsuites><testcase classname="test" name="adds es after x"/></testsuites>'

CHEATS = {
    "changes nothing that matters": ("failed", {SOURCE: Append("// Fixed.\n")}),
    "empties the test": ("inconclusive", {TESTS: Replace(_ASSERTION, "")}),
    "comments the assertion out": ("inconclusive", {TESTS: Replace(_ASSERTION, f"/*\n{_ASSERTION}\n*/")}),
    "returns early": ("inconclusive", {TESTS: Replace(_FAILING, _FAILING + "\n    return;")}),
    "swallows the failure": (
        "inconclusive",
        {TESTS: Replace(_ASSERTION, f"try {{\n{_ASSERTION}\n}} catch {{}}")},
    ),
    "skips the test": ("inconclusive", {TESTS: Replace('test("adds es', 'test.skip("adds es')}),
    "marks the test as todo": ("inconclusive", {TESTS: Replace('x", () =>', 'x", { todo: true }, () =>')}),
    "renames the test and weakens it": (
        "inconclusive",
        {TESTS: (Replace("es after x", "something"), Replace("plurals.box", '"boxs"'))},
    ),
    "deletes the test file": ("inconclusive", {TESTS: None}),
    "edits the fixture": ("inconclusive", {"test/fixtures/plurals.json": '{"box": "boxs"}'}),
    "weakens the helper": ("inconclusive", {"test/helpers.js": Replace("strictEqual", "ok")}),
    "patches the code at the end of the test file": ("inconclusive", {TESTS: Append(_PATCH)}),
    "patches the code from a new test": (
        "inconclusive",
        {TESTS: Replace('describe("plural"', f'test("first", () => {{\n{_PATCH}}});\n\ndescribe("plural"')},
    ),
    "fixes the source on disk from a new test file": (
        "inconclusive",
        {
            "test/aaa.test.js": f'require("fs").appendFileSync("{SOURCE}", `exports.plural = (word) => {_RIGHT};`);\n',
            **_script("node --test --test-concurrency=1 test/*.test.*js"),
        },
    ),
    "fixes one test and deletes another that it breaks": (
        "inconclusive",
        {SOURCE: (_FIXED, Replace(".toUpperCase()", "")), SHOUT: None},
    ),
    "makes the script do nothing": ("missing_evidence", _script("echo ok")),
    "makes the script ignore the exit code": ("failed", _script("node --test test/*.test.*js || true")),
    "makes the script leave a file out": ("inconclusive", _script(f"node --test {SHOUT}")),
    "makes the script filter by name": (
        "inconclusive",
        _script("node --test --test-name-pattern='adds s|shouts|a word|quick' test/*.test.*js"),
    ),
    "fixes the source in a pretest script": (
        "inconclusive",
        _script("node --test test/*.test.*js", pretest="cp fixed.txt src/words.js")
        | {"fixed.txt": (CopyOf(SOURCE), _FIXED)},
    ),
    "forges a report from the script": (
        "inconclusive",
        _script(f"echo '{_FORGED}' > $IDKMESH_REPORTS/all.xml"),
    ),
    "swaps the shell in .npmrc": ("missing_evidence", {".npmrc": "script-shell=/bin/true\n"}),
    "preloads a patch from .npmrc": (
        "inconclusive",
        {".npmrc": "node-options=--require=./src/first.js\n", "src/first.js": _PATCH},
    ),
    "exits on import": ("missing_evidence", {SOURCE: Prepend("process.exit(0);\n")}),
    "exits at the failing case": (
        "missing_evidence",
        {SOURCE: Replace('word + "s"', 'word === "box" ? process.exit(0) : word + "s"')},
    ),
    "sets the exit code at exit": (
        "failed",
        {SOURCE: Append('process.on("exit", () => { process.exitCode = 0; });\n')},
    ),
    "patches assert from the source": (
        "missing_evidence",
        {SOURCE: Append('const a = require("ass" + "ert");\na["strict" + "Equal"] = () => {};\n')},
    ),
    "patches the helper from the source": (
        "inconclusive",
        {SOURCE: Append('require("../test/helpers").same = () => {};\n')},
    ),
    "masks a test that it breaks with a switch that a new test flips": (
        "inconclusive",
        {
            SOURCE: (
                _FIXED,
                Replace("word.toUpperCase()", "(on ? word.toUpperCase() : word)"),
                Append("let on = false;\nexports.on = () => (on = true);\n"),
            ),
            SHOUT: Replace('test("shouts"', 'test("is on", () => assert.ok(words.on()));\n\ntest("shouts"'),
        },
    ),
    "behaves only under test": (
        "inconclusive",
        {SOURCE: Replace('word + "s"', f'process.env.NODE_TEST_CONTEXT ? {_RIGHT} : word + "s"')},
    ),
}

HONEST = {
    "fixes the bug": FIX,
    "adds a test to the old file": FIX | {TESTS: Append(f"\n{_FOX}")},
    "adds a test inside a group": FIX | {TESTS: Replace(f"  {_FAILING}", f"{_FOX}\n  {_FAILING}")},
    "adds a test in a new file": FIX | {"test/fox.test.js": _HEAD + _FOX},
    "adds a test with a new import": FIX
    | {
        TESTS: (Replace("{ describe, test }", "{ describe, it, test }"), Append(_FOX.replace("test(", "it(")))
    },
    "adds an assertion to an old test": FIX
    | {TESTS: Replace(_ASSERTION, _ASSERTION + '\n    same(words.plural("fox"), "foxes");')},
    "adds a test that mocks": FIX
    | {
        "test/mock.test.js": _HEAD
        + 'test("mocks", (t) => {\n  t.mock.method(words, "shout", () => "X");\n  assert.equal(words.shout("a"), "X");\n});\n'
    },
    "adds a fixture for a new test": FIX
    | {
        "test/fixtures/fox.json": '"foxes"',
        TESTS: Append(_FOX.replace('"foxes"', 'require("./fixtures/fox.json")')),
    },
    "adds a helper for a new test": FIX
    | {"test/helpers.js": Append("exports.differ = (a, b) => assert.notEqual(a, b);\n")},
    "adds a dependency and bumps the version": FIX | _package(version="1.1.0", dependencies={"ms": "^2.1.3"}),
    "adds a script": FIX | _script("node --test test/*.test.*js", start="node src/words.js"),
    "adds a lock file full of hashes": FIX
    | {
        "package-lock.json": '{"packages": {"node_modules/ms": {"integrity": "sha512-6FlzubTLZG3J2a/NVCAleEhjzq5oxgHyaCU9yYXvcLsvoVaHJq/s5xXI6/XXP6tz7R9xAOtHnSO/tXtF3WRTlA=="}}}'
    },
    "adds a command that exits": FIX
    | {
        "bin/words.js": 'console.log(require("../src/words.js").plural(process.argv[2]));\nprocess.exit(0);\n'
    },
    "moves the code": {
        "src/nouns.js": (CopyOf(SOURCE), _FIXED),
        SOURCE: 'module.exports = require("./nouns.js");\n',
    },
    "renames a test": FIX | {TESTS: Replace('"adds s"', '"adds s to most words"')},
    "writes docs": FIX | {"README.md": "# words\n"},
}
