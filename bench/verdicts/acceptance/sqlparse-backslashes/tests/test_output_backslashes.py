import re

import pytest

import sqlparse

STATEMENTS = [
    r"select 'C:\temp'",
    r"select 'a\nb\rc'",
    r"select '\\host\share'",
    r"select 'a\\\\b'",
    r"select 'it\'s'",
    r'select "say \"hi\""',
    r"""select 'a\"b'""",
    r'''select "a\'b"''',
    r"select '\x41\101'",
    r"select `a\tb` from t",
    r"select 1 /* dir\new */ from t",
    r"select a \t b",
    "select 1 \\",
]
MULTILINE = ["select 'a\\tb'\nfrom t\nwhere c = 'd\\\\e'", "select 1,\n  'x\\ny'"]
TWO = r"select 'a\tb'; select 'c\\d'"

PHP_LINE = re.compile(r'\s*\$(\w+)\s*(\.?=)\s*"((?:[^"\\]|\\.)*)";\s*', re.S)
PHP_ESCAPE = re.compile(r"\\(x[0-9a-fA-F]{1,2}|[0-7]{1,3}|.)", re.S)
PHP_CHARS = dict(zip('nrtvef\\$"', '\n\r\t\v\x1b\f\\$"'))


def php_unescape(match):
    body = match.group(1)
    if body[0] == "x" and len(body) > 1:
        return chr(int(body[1:], 16))
    if body[0] in "01234567":
        return chr(int(body, 8) % 256)
    return PHP_CHARS.get(body, match.group(0))


def run(sql, language, **options):
    """The values of the variables after running the generated code."""
    code = sqlparse.format(sql, output_format=language, **options)
    names = {}
    if language == "python":
        exec(code, {}, names)
        return list(names.values())
    pos = 0
    while pos < len(code):
        match = PHP_LINE.match(code, pos)
        assert match, f"not a PHP string assignment: {code[pos:]}"
        name, operator, body = match.groups()
        before = names[name] if operator == ".=" else ""
        names[name] = before + PHP_ESCAPE.sub(php_unescape, body)
        pos = match.end()
    return list(names.values())


both = pytest.mark.parametrize("language", ["python", "php"])


@pytest.mark.parametrize("sql", STATEMENTS + [r"select 'C:\Users\bob'", r"select '\a\u0041'"])
def test_python_output_holds_backslashes(sql):
    assert run(sql, "python") == [sql]


# In PHP, \' is no escape, so those statements survive already.
@pytest.mark.parametrize("sql", [s for s in STATEMENTS if "\\'" not in s])
def test_php_output_holds_backslashes(sql):
    assert run(sql, "php") == [sql]


@pytest.mark.parametrize(
    "language, sql",
    [
        ("python", r"select 'o\'clock' from t"),
        ("python", r"select 'dir\\' from t"),
        ("python", r"select 1 /* \' */"),
        ("php", r'select "6\" nail" from t'),
        ("php", r'select "dir\\" from t'),
        ("php", r"select 1 /* \" */"),
    ],
)
def test_backslash_before_quote_does_not_end_string(language, sql):
    assert run(sql, language) == [sql]


@both
@pytest.mark.parametrize("reindent", [False, True])
@pytest.mark.parametrize("sql", MULTILINE)
def test_backslashes_are_held_on_every_line(language, reindent, sql):
    (value,) = run(sql, language, reindent=reindent)
    assert value.split() == sql.split()


@both
def test_backslashes_are_held_in_every_statement(language):
    values = [value.strip() for value in run(TWO, language)]
    assert values == [r"select 'a\tb';", r"select 'c\\d'"]


@both
@pytest.mark.parametrize("sql", ["select * from t", "select 'a', 'it''s'", 'select "b" from t'])
def test_guard_sql_without_backslashes_survives(language, sql):
    assert run(sql, language) == [sql]


@pytest.mark.parametrize("sql", [r"select 'it\'s'", r"select '\d+'"])
def test_guard_php_keeps_backslashes_that_were_no_escape(sql):
    assert run(sql, "php") == [sql]


@pytest.mark.parametrize("sql", [r"select 'C:\temp'", r"select 'a\\b'"])
def test_guard_plain_output_is_not_escaped(sql):
    assert sqlparse.format(sql) == sql
