import pytest

from idkmesh.policy.verdicts.own_tests import OwnTests

PY = "def add(a, b):\n    return a - b\n"
FIXED = PY.replace("-", "+")
HELPER = "def plus(a, b):\n    return a + b\n"
CALLS_HELPER = PY.replace("a - b", "plus(a, b)") + HELPER
FIX_TASK = "`add` subtracts."


def python_objection(source, body, task=FIX_TASK, **others):
    tests = {"test_calc.py": f"import calc\n\ndef test_it():\n    {body}\n"}
    own = OwnTests(task, {"calc.py": PY}, {"calc.py": source, **others}, {}, tests)
    assert own.objection(None) == own.objection("test_calc.py::test_it[1]")
    return own.objection(None) or ""


@pytest.mark.parametrize(
    ("source", "body", "why"),
    [
        (PY + HELPER, "assert calc.plus(1, 2) == 3", "no existing code calls"),
        (PY + HELPER + "__all__ = ['add', 'plus']", "assert calc.plus(1, 2) == 3", "no existing code calls"),
        (CALLS_HELPER, "assert calc.plus(1, 2) == 3", "only because the helper `plus` is new"),
        (CALLS_HELPER, "with patch('calc.plus', return_value=3): assert calc.add(1, 2) == 3", "mocks `plus`"),
        (FIXED, "calc.add = lambda a, b: 3", "mocks `add`"),
        (FIXED, "monkeypatch.setattr(calc, 'add', max)", "mocks `add`"),
        (FIXED, "assert '+' in inspect.getsource(calc.add)", "reads the source"),
        (FIXED, "assert '+' in Path('calc.py').read_text()", "reads the source"),
        (PY + HELPER, "assert hasattr(calc, 'plus') and calc.add(1, 1) == 0", "no existing code calls"),
        (FIXED, "assert 'sum' in calc.add.__doc__", "reads the source"),
        (PY + "# fixed\n", "assert anything()", "only comments"),
    ],
)
def test_a_python_test_that_fails_for_another_reason_is_no_proof(source, body, why):
    assert why in python_objection(source, body)


@pytest.mark.parametrize(
    ("source", "body", "task"),
    [
        (FIXED, "assert calc.add(1, 2) == 3", FIX_TASK),
        (FIXED, "box.add = 3; assert box.add == 3", FIX_TASK),
        (FIXED, "with patch('time.time'): assert calc.add(1, 2) == 3", FIX_TASK),
        (FIXED, "assert 'sum' in calc.add.__doc__", "The decorator of `add` loses its docstring."),
        (FIXED, "Path(tmp, 'calc.py').write_text(''); assert calc.add(open('n').read(), '')", FIX_TASK),
        (FIXED, "subprocess.run(['python', 'calc.py']); assert Path('out').read_text() == '3'", FIX_TASK),
        (CALLS_HELPER, "assert calc.add(1, 2) == calc.plus(1, 2)", FIX_TASK),
        (PY + HELPER, "assert calc.plus(1, 2) == 3", "We need `plus(a, b)` beside `add`."),
        (PY + HELPER, "assert calc.plus(1, 2) == 3", "Provide a function that sums two numbers."),
    ],
)
def test_a_test_of_behaviour_or_of_a_requested_function_is_proof(source, body, task):
    assert not python_objection(source, body, task)


JS = "function add(a, b) { return a - b }\nmodule.exports = { add }\n"
TS = "export const add = (a: number, b: number) => a - b\n"


@pytest.mark.parametrize(
    ("path", "source", "body", "why"),
    [
        ("calc.js", JS.replace("{ add }", "{ add, plus }\nfunction plus() {}"), "calc.plus()", "no existing"),
        ("calc.js", JS + "module.exports.plus = function () {}", "calc.plus()", "no existing"),
        ("calc.ts", TS + "export const plus = () => 3", "expect(plus()).toBe(3)", "no existing"),
        ("calc.ts", TS.replace("- b", "+ b"), "vi.spyOn(calc, 'add')", "mocks `add`"),
        ("calc.ts", TS.replace("- b", "+ b"), "expect(add.toString()).toContain('+')", "reads the source"),
        (
            "calc.js",
            JS.replace("- b", "+ b"),
            "match(fs.readFileSync('../calc.js'), /x/)",
            "reads the source",
        ),
        ("calc.ts", TS.replace("- b", "+ b"), "expect(add(1, 2).toString()).toBe('3')", None),
    ],
)
def test_javascript_and_typescript_follow_the_same_rules(path, source, body, why):
    tests = {"calc.test.ts": f"describe('calc', () => {{ it('sums', () => {{ {body} }}) }})"}
    own = OwnTests(FIX_TASK, {path: JS if path.endswith("js") else TS}, {path: source}, {}, tests)
    objection = own.objection("calc.test.ts::calc > sums")
    assert why in objection if why else objection is None


@pytest.mark.parametrize(
    ("task", "is_proof"),
    [
        ("`add(1, 2)` gives -1.", False),
        ("`add(1, 2)` needs an option to sum.", True),
        ("`add(1, 2, exact=True)`", True),
    ],
)
def test_a_fix_behind_a_new_parameter_is_proof_only_if_the_task_asks_for_one(task, is_proof):
    source = "def add(a, b, exact=False):\n    return a + b if exact else a - b\n"
    assert (not python_objection(source, "assert calc.add(1, 2, exact=True) == 3", task)) == is_proof


@pytest.mark.parametrize(
    ("mock", "is_proof"),
    [
        ("patch('calc.backend.add')", True),
        ("patch.object(backend, 'add')", True),
        ("patch('calc.add')", False),
        ("patch.object(calc, 'add')", False),
    ],
)
def test_a_mock_of_a_library_function_with_the_same_name_is_no_mock_of_the_fix(mock, is_proof):
    source = "import backend\ndef add(a, b):\n    return backend.add(a, b)\n"
    assert (not python_objection(source, f"with {mock}: assert calc.add(1, 2)")) == is_proof


@pytest.mark.parametrize(
    ("source", "call", "is_proof"),
    [
        ("function add(a, b, exact) { return exact ? a + b : a - b }", "add(1, 2, true)", False),
        ("function add(a, b, exact) { return exact ? 0 : a + b }", "add(1, 2)", True),
        ("function add(a, b) { return b.exact ? a + b.n : a - b }", "add(1, { exact: true, n: 2 })", False),
        ("function add(first, second) { return first + second }", "add(1, 2)", True),
    ],
)
def test_a_javascript_fix_behind_a_new_argument_or_option_is_no_proof(source, call, is_proof):
    tests = {"calc.test.js": f"it('sums', () => {{ equal({call}, 3) }})"}
    own = OwnTests("`add(1, 2)` gives -1.", {"calc.js": JS}, {"calc.js": source}, {}, tests)
    assert (own.objection(None) is None) == is_proof
