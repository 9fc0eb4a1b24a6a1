import pytest

import sqlparse
from sqlparse import tokens as T

STATEMENTS = [
    "a BETWEEN .03 AND .06",
    "a NOT BETWEEN 0.1 AND .9",
    "SELECT .5",
    "SELECT   .125 FROM t",
    "SELECT\n.5",
    "SELECT\t.0",
    "SELECT DISTINCT .75",
    "SELECT a FROM t WHERE .5 < a OR .25 > b",
    "SELECT CASE WHEN .1 < a THEN .2 ELSE .3 END",
    "SELECT a FROM t HAVING .5 < a LIMIT .9",
]


def leaves(sql):
    return [
        (token.ttype, token.value) for token in sqlparse.parse(sql)[0].flatten() if not token.is_whitespace
    ]


def with_zero(sql):
    for space in " \n\t":
        sql = sql.replace(space + ".", space + "0.")
    return sql


@pytest.mark.parametrize("sql", STATEMENTS + ["a between .1 and .2", "a LIKE .5", "SELECT DOUBLE .5"])
def test_word_before_float_keeps_its_type(sql):
    assert [ttype for ttype, _ in leaves(sql)] == [ttype for ttype, _ in leaves(with_zero(sql))]


@pytest.mark.parametrize("sql", STATEMENTS)
def test_keyword_case_applies_before_float(sql):
    assert sqlparse.format(sql, keyword_case="lower") == sql.lower()


@pytest.mark.parametrize("sql", ["SELECT .5", "select .25 from t"])
def test_statement_type_is_found_before_float(sql):
    assert sqlparse.parse(sql)[0].get_type() == "SELECT"


@pytest.mark.parametrize(
    "sql, word",
    [
        ("USER.id", "USER"),
        ("USER .id", "USER"),
        ("USER . id", "USER"),
        ("USER\n.id", "USER"),
        ("ORDER.*", "ORDER"),
        ("ORDER .*", "ORDER"),
        ('KEY."1st"', "KEY"),
        ("KEY.c1", "KEY"),
    ],
)
def test_guard_keyword_used_as_qualifier_is_a_name(sql, word):
    assert leaves(sql)[0] == (T.Name, word)
    assert sqlparse.format(sql, keyword_case="lower") == sql


def test_guard_name_before_float_is_a_name():
    assert leaves("price .5") == [(T.Name, "price"), (T.Number.Float, ".5")]


@pytest.mark.parametrize("number", ["0.03", "3", "-.5"])
def test_guard_keyword_before_other_numbers(number):
    assert leaves(f"a BETWEEN {number} AND 9")[1] == (T.Keyword, "BETWEEN")
