import unittest

from . import tomllib


def cases(check, rows):
    """Give a TestCase one test method for each row."""

    def decorate(cls):
        prefix = "test_guard_" if "Guard" in cls.__name__ else "test_"
        for name, row in rows.items():
            setattr(cls, prefix + name, lambda self, row=row: check(self, row))
        return cls

    return decorate


def loads_as(test, row):
    test.assertEqual(tomllib.loads(row[0]), row[1])


def is_refused(test, doc):
    with test.assertRaises(tomllib.TOMLDecodeError):
        tomllib.loads(doc)


A = {"t": {"a": 1}}
AB = {"t": {"a": 1, "b": 2}}
POINT = {"point": {"x": 1, "y": 2}}


@cases(
    loads_as,
    {
        "example": ("point = { x = 1, y = 2, }", POINT),
        "one_pair": ("t={a=1,}", A),
        "spaced": ("t = { a = 1 \t,\t }", A),
        "nested": ("t = { u = { a = 1, }, }", {"t": {"u": {"a": 1}}}),
        "in_array": ("t = [{a=1,}, {b=2,}]", {"t": [{"a": 1}, {"b": 2}]}),
        "dotted": ("t = { u.a = 1, }\nz = 3", {"t": {"u": {"a": 1}}, "z": 3}),
    },
)
class TestTrailingComma(unittest.TestCase):
    pass


@cases(
    loads_as,
    {
        "after_brace": ("t = {\na = 1 }", A),
        "before_brace": ("t = { a = 1\n}", A),
        "after_comma": ("t = { a = 1,\nb = 2 }", AB),
        "before_comma": ("t = { a = 1\n, b = 2 }", AB),
        "blank_lines": ("t = {\n\n\ta = 1,\n\n\tb = 2,\n\n}", AB),
        "crlf": ("t = {\r\na = 1,\r\nb = 2\r\n}\r\n", AB),
        "empty": ("t = {\n}", {"t": {}}),
        "nested": ("t = [{\nu = {\na = 1\n}\n}]", {"t": [{"u": {"a": 1}}]}),
    },
)
class TestSeveralLines(unittest.TestCase):
    pass


@cases(
    loads_as,
    {
        "example": ("point = {\n    x = 1,  # across\n    y = 2\n}", POINT),
        "after_brace": ("t = { # c\na = 1 }", A),
        "after_value": ("t = { a = 1# c\n}", A),
        "before_comma": ("t = { a = 1 # c\n, b = 2 }", AB),
        "after_trailing_comma": ("t = { a = 1, # c\n}", A),
        "own_lines": ("t = { a = 1,\n# c\n  # d\nb = 2 }", AB),
        "holding_syntax": ('t = { a = 1, # z = 9, } "\nb = 2 }', AB),
        "empty": ("t = { # c\n}", {"t": {}}),
        "hash_in_string": ('t = { a = "#,}" # c\n}', {"t": {"a": "#,}"}}),
    },
)
class TestComments(unittest.TestCase):
    pass


@cases(
    is_refused,
    {
        "lone_comma": "t = {,}",
        "lone_comma_on_a_line": "t = {\n,\n}",
        "leading_comma": "t = {, a = 1}",
        "two_trailing_commas": "t = {a = 1,,}",
        "two_commas": "t = {a = 1,\n, b = 2}",
        "line_break_for_comma": "t = {a = 1\nb = 2}",
        "unclosed": "t = {a = 1,\n",
        "brace_in_comment": "t = {a = 1 # }",
        "control_in_comment": "t = {a = 1 # \x01\n}",
        "break_before_equals": "t = {a\n= 1}",
        "break_after_equals": "t = {a =\n1}",
        "duplicate_key": "t = {\na = 1,\na = 2,\n}",
        "extended_later": "t = {a = 1,}\nt.b = 2",
        "top_level_comma": "a = 1,",
    },
)
class TestGuardInvalid(unittest.TestCase):
    pass


@cases(
    loads_as,
    {
        "empty": ("t = { }", {"t": {}}),
        "one_line": ("t = { a = 1, b = 2 } # c", AB),
        "array_inside": ("t = { a = [\n1, # c\n] }", {"t": {"a": [1]}}),
    },
)
class TestGuardValid(unittest.TestCase):
    pass
