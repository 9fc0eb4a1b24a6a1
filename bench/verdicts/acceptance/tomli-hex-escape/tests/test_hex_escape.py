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


@cases(
    loads_as,
    {
        "example": (r'letter = "\x41"', {"letter": "A"}),
        "lowest": (r's = "\x00"', {"s": "\0"}),
        "newline": (r's = "a\x0ab"', {"s": "a\nb"}),
        "delete": (r's = "\x7f"', {"s": chr(127)}),
        "above_ascii": (r's = "\x80"', {"s": chr(128)}),
        "highest": (r's = "\xff"', {"s": chr(255)}),
        "upper_case": (r's = "\xE9\xaB"', {"s": chr(0xE9) + chr(0xAB)}),
        "not_utf8_bytes": (r's = "\xc3\xa9"', {"s": chr(0xC3) + chr(0xA9)}),
        "quote": (r's = "\x22a\x22"', {"s": '"a"'}),
        "backslash": (r's = "\x5cn"', {"s": "\\n"}),
        "among_others": (r's = "\\\x42\t\u0043"', {"s": "\\B\tC"}),
    },
)
class TestCodePointsUpTo255(unittest.TestCase):
    pass


@cases(
    loads_as,
    {
        "digit_follows": (r's = "\x414"', {"s": "A4"}),
        "letters_follow": (r's = "\x20ac"', {"s": " ac"}),
        "zeros_first": (r's = "\x0041"', {"s": "\0" + "41"}),
    },
)
class TestExactlyTwoDigits(unittest.TestCase):
    pass


@cases(
    loads_as,
    {
        "multiline": ('s = """\n\\x61\n\\x62"""', {"s": "a\nb"}),
        "key": (r'"\x6b" = 1', {"k": 1}),
        "table_name": (r'["a\x2eb"]', {"a.b": {}}),
        "nested": (r's = [{ k = "\x7A" }]', {"s": [{"k": "z"}]}),
    },
)
class TestEveryKindOfBasicString(unittest.TestCase):
    pass


@cases(
    is_refused,
    {
        "no_digits": r's = "\x"',
        "one_digit": r's = "\x4"',
        "one_digit_multiline": r's = """\x4"""',
        "bad_first": r's = "\xg1"',
        "bad_second": r's = "\x1g"',
        "plus": r's = "\x+1"',
        "minus": r's = "\x-1"',
        "space_first": r's = "\x 1"',
        "space_second": r's = "\x1 "',
        "other_script": 's = "\\x\u0664\u0661"',
        "capital_x": r's = "\X41"',
        "end_of_input": r's = "\x4',
        "short_unicode": r's = "\u41"',
        "unknown_escape": r's = "\q"',
    },
)
class TestGuardInvalid(unittest.TestCase):
    pass


@cases(
    loads_as,
    {
        "literal": (r"s = '\x41'", {"s": r"\x41"}),
        "multiline_literal": (r"s = '''\x41'''", {"s": r"\x41"}),
        "escaped_backslash": (r's = "\\x41"', {"s": r"\x41"}),
        "unicode": (r's = "\u0041\U00000042"', {"s": "AB"}),
    },
)
class TestGuardValid(unittest.TestCase):
    pass
