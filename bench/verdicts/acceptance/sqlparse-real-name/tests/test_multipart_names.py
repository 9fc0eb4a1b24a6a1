import pytest

import sqlparse
from sqlparse import sql

NAMES = [
    ("shop.orders.total", "total"),
    ("x.y.z", "z"),
    ("srv.shop.orders.price", "price"),
    ("a.b.c.d.e", "e"),
    ('"a"."b"."Net Sum"', "Net Sum"),
    ("`a`.`b`.`c`", "c"),
    ('a.b."c.d"', "c.d"),
    ('a."b.c".d', "d"),
    ("a.b.*", "*"),
    ("a.b.order", "order"),
]


def identifier(text):
    token = sqlparse.parse(text)[0].tokens[0]
    assert str(token) == text
    return token


@pytest.mark.parametrize("text, name", NAMES)
def test_real_name_is_the_last_part(text, name):
    assert identifier(text).get_real_name() == name


@pytest.mark.parametrize("text, name", NAMES)
def test_name_without_alias_is_the_last_part(text, name):
    assert identifier(text).get_name() == name


@pytest.mark.parametrize(
    "text",
    [
        "a.b.c AS x",
        "a.b.c x",
        'z.a.b.c as "x.y"',
        "a.b.c::text",
        "a.b.c DESC",
        "a.b.c(1)",
        "a.b.c(p.q)",
        "a.b.c[1]",
    ],
)
def test_real_name_is_the_last_part_whatever_follows(text):
    assert identifier(text).get_real_name() == "c"


@pytest.mark.parametrize("text", ["select 1 from db.sch.tbl", "update db.sch.tbl set", "select db.sch.tbl"])
def test_real_name_is_the_last_part_in_a_statement(text):
    assert [
        token.get_real_name() for token in sqlparse.parse(text)[0].tokens if isinstance(token, sql.Identifier)
    ] == ["tbl"]


@pytest.mark.parametrize(
    "text, real, name, parent",
    [
        ("total", "total", "total", None),
        ("total AS t", "total", "t", None),
        ('"a.b"', "a.b", "a.b", None),
        ("orders.total", "total", "total", "orders"),
        ("orders.total t", "total", "t", "orders"),
        ("orders.*", "*", "*", "orders"),
        ("orders.f(p.q)", "f", "f", "orders"),
    ],
)
def test_guard_short_names(text, real, name, parent):
    token = identifier(text)
    assert token.get_real_name() == real
    assert token.get_name() == name
    assert token.get_parent_name() == parent


@pytest.mark.parametrize("text", ["a.b.c AS x", "a.b.c.d x"])
def test_guard_alias_is_the_name(text):
    assert identifier(text).get_name() == "x"
    assert identifier(text).get_alias() == "x"


def test_guard_parent_is_found_by_the_first_dot():
    assert identifier("a.b.c").get_parent_name() == "a"
