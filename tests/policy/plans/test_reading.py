"""Reading plans, as agents and people write them."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from idkmesh.domain.errors import UsageError
from idkmesh.domain.plans import MAX_STEPS
from idkmesh.policy.plans.reading import as_checklist, read_plan


def as_json(*steps):
    return json.dumps({"steps": [{"title": "Do it"} | step for step in steps]})


def shape(text):
    return [(step.key, step.title, step.after) for step in read_plan(text).plan.steps]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (as_json({"key": "a", "after": ["a"]}), "cycle: a after a"),
        (
            as_json({"key": "x", "after": ["a"]}, {"key": "a", "after": ["b"]}, {"key": "b", "after": ["a"]}),
            "cycle: a after b after a",
        ),
        (as_json({"key": "a", "after": ["z"]}), "`a` comes after the unknown key `z`"),
        (as_json({"key": "a", "connection": "large"}), "Step 1 has the unknown key `connection`"),
        ('{"steps": [], "budget": 100}', "unknown key `budget`"),
        (as_json(*({"key": n} for n in range(MAX_STEPS + 1))), f"1 to {MAX_STEPS} steps"),
        (as_json(), "this one has 0"),
        (as_json({"key": "a"}, {"key": "a"}), "Two steps have the key `a`"),
        (as_json({"key": "a b; rm"}), "is not valid"),
        (as_json({}), "has no `key`"),
        (as_json({"key": "a", "title": " "}), "needs a title"),
        (as_json({"key": "a", "body": ["x"]}), "something other than text in `body`"),
        (as_json({"key": "a", "body": "\ud800"}), "not UTF-8"),
        ('{"steps": [', "not valid JSON"),
        ("[" * 50_000, "not valid JSON"),
        ("Just do it", "has no steps"),
        ("- [x] All done", "not done yet"),
        ("- [ ] a: One\n- [ ] Two (after c)", "unknown key `c`"),
    ],
    ids=lambda value: ascii(value[:30]),
)
def test_a_bad_plan_is_refused_with_the_reason(text, reason):
    with pytest.raises(UsageError, match=reason):
        read_plan(text)


def test_steps_are_put_in_an_order_in_which_they_can_run():
    text = as_json(
        {"key": "c", "after": ["a", "b", "a"]}, {"key": "b", "after": "a"}, {"key": "a", "after": None}
    )
    assert [(key, after) for key, _, after in shape(f"```json\n{text}\n```")] == [
        ("a", ()),
        ("b", ("a",)),
        ("c", ("a", "b")),
    ]


def test_a_checklist_that_states_no_order_runs_from_top_to_bottom():
    text = "1. [ ] fix: one\n2. [x] Done before\n3. [ ] fix: clear the cache (after a logout)"
    assert shape(text) == [("1", "fix: one", ()), ("3", "fix: clear the cache (after a logout)", ("1",))]


def test_a_checklist_gives_the_task_and_each_steps_details():
    written = read_plan(
        "\ufeff# Export\r\n\r\nAs CSV.\r\n\r\n"
        "* [ ] **model**: Add rows\r\n\tUse a list.\r\n\t- [ ] a subtask\r\n\tDone when: rows exist\r\n\r\n"
        "## Then\r\n"
        "* [x] old: Was done\r\n"
        "* [ ] `docs`: Write it up\r\n```\r\n- [ ] no step\r\n\r\n# no heading\r\n```\r\n"
        "* [ ] cli: Add the flag (after model and old, docs)\r\n"
    )
    model, docs, cli = written.plan.steps
    assert written.task == "# Export\n\nAs CSV.\n\n## Then"
    assert (model.body, model.done) == ("Use a list.\n- [ ] a subtask", "rows exist")
    assert (docs.after, docs.body) == ((), "```\n- [ ] no step\n\n# no heading\n```")
    assert (cli.title, cli.after) == ("Add the flag", ("model", "docs"))


WORDS = st.sampled_from(["a", "(after: a)", "- [ ] x", "\n", "\n\n", "# h", "k: v", "é", "  b", "```"])
TEXTS = st.lists(WORDS, max_size=6).map(" ".join)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.tuples(TEXTS, TEXTS, st.sets(st.integers(0, 5))), min_size=1, max_size=5))
def test_a_plan_survives_being_edited_as_a_checklist(drawn):
    steps = [
        {
            "key": f"k{n}",
            "title": f"T {title}",
            "body": body,
            "after": [f"k{m}" for m in sorted(after) if m < n],
        }
        for n, (title, body, after) in enumerate(drawn)
    ]
    plan = read_plan(as_json(*steps)).plan
    again = read_plan(as_checklist(plan)).plan
    assert [(s.key, s.title, s.after, s.body.split()) for s in again.steps] == [
        (s.key, s.title, s.after, s.body.split()) for s in plan.steps
    ]
