"""Reads a plan from JSON or from a Markdown checklist, checks it, and writes it as a checklist again."""

import json
import re
import textwrap
from collections.abc import Sequence
from typing import NamedTuple

from idkmesh.domain.errors import UsageError
from idkmesh.domain.plans import MAX_PLAN_CHARACTERS, MAX_STEPS, Plan, PlanStep
from idkmesh.domain.text import one_line
from idkmesh.domain.work import clean_text

JSON_FORM = '{"steps": [{"key": "a", "title": "...", "body": "...", "done": "...", "after": []}]}'
_MAX_TITLE = 200
_KEY = re.compile(r"\w[\w.-]{0,39}")
_FENCE = re.compile(r"\s*(```+|~~~+)")
_WHOLLY_FENCED = re.compile(r"(```+|~~~+)\w*[ \t]*\n(.*)\n\1", re.S)
_ITEM = re.compile(r"(?P<indent> *)(?:[-*+]|\d{1,9}[.)])\s+\[(?P<mark>[ xX]?)\](?:\s+(?P<text>.*))?")
_KEYED = re.compile(rf"[`*]*(?P<key>{_KEY.pattern})[`*]*:[`*]*\s+(?P<title>.*)")
_AFTER = re.compile(r"\(after(?P<colon>\s*:)?(?P<keys>[^()]*)\)$", re.I)
_DONE = re.compile(r"^Done when:[ \t]*", re.I | re.M)


class WrittenPlan(NamedTuple):
    """A plan, with any text that its file has about the whole task."""

    plan: Plan
    task: str = ""


def read_plan(text: str) -> WrittenPlan:
    """Raises `UsageError` with a reason that the plan's author can act on."""
    text = clean_text(text, "plan", MAX_PLAN_CHARACTERS)
    if fenced := _WHOLLY_FENCED.fullmatch(text):
        text = fenced[2].strip()
    steps, task = _from_json(text) if text.startswith(("{", "[")) else _from_checklist(text)
    return WrittenPlan(checked(steps), task)


def checked(steps: Sequence[PlanStep]) -> Plan:
    """The steps as a plan, in an order in which they can run. Steps keep their given order where possible."""
    if not 0 < len(steps) <= MAX_STEPS:
        advice = "Join some of them" if steps else "Add a step that is not done yet"
        raise UsageError(f"A plan has 1 to {MAX_STEPS} steps, and this one has {len(steps)}. {advice}.")
    keys = [step.key for step in steps]
    for step in steps:
        name = f"`{one_line(step.key, 50)}`"
        if not _KEY.fullmatch(step.key):
            raise UsageError(f"The key {name} is not valid. Use up to 40 letters, digits, `-`, `_` and `.`.")
        if keys.count(step.key) > 1:
            raise UsageError(f"Two steps have the key {name}. Give each step its own.")
        if not step.title or len(step.title) > _MAX_TITLE:
            raise UsageError(
                f"Step {name} needs a title of 1 to {_MAX_TITLE} characters. Details go in its body."
            )
        if (unknown := next((key for key in step.after if key not in keys), None)) is not None:
            raise UsageError(
                f"Step {name} comes after the unknown key `{one_line(unknown, 50)}`. "
                f"The keys are: {one_line(', '.join(keys), 400)}."
            )
    ordered: dict[str, PlanStep] = {}
    while left := [step for step in steps if step.key not in ordered]:
        if not (ready := next((step for step in left if ordered.keys() >= set(step.after)), None)):
            raise UsageError(f"The steps form a cycle: {' after '.join(_cycle(left))}. Remove one `after`.")
        ordered[ready.key] = ready
    return Plan(steps=tuple(ordered.values()))


def _cycle(stuck: Sequence[PlanStep]) -> list[str]:
    after, path = {step.key: step.after for step in stuck}, [stuck[0].key]
    while path.count(path[-1]) == 1:
        path.append(next(key for key in after[path[-1]] if key in after))
    return path[path.index(path[-1]) :]


def _from_json(text: str) -> tuple[list[PlanStep], str]:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(
            f"The plan is not valid JSON ({one_line(str(error))}). Write it as {JSON_FORM}"
        ) from None
    if not isinstance(document, dict) or not isinstance(document.get("steps"), list):
        raise UsageError(f"The plan has no list of `steps`. Write it as {JSON_FORM}")
    _refuse_unknown_fields(document, ("steps", "title", "body"), "The plan")
    steps = [_json_step(entry, f"Step {number}") for number, entry in enumerate(document["steps"], 1)]
    return steps, "\n\n".join(
        _text(document.get(name), "The plan", name) for name in ("title", "body")
    ).strip()


def _json_step(entry: object, where: str) -> PlanStep:
    if not isinstance(entry, dict):
        raise UsageError(f"{where} is not an object. Write the plan as {JSON_FORM}")
    _refuse_unknown_fields(entry, tuple(PlanStep.model_fields), where)
    if not (key := _text(entry.get("key"), where, "key")):
        raise UsageError(f'{where} has no `key`. Give it a short name, such as "a".')
    after = [] if entry.get("after") is None else entry["after"]
    return PlanStep(
        key=key,
        title=" ".join(_text(entry.get("title"), where, "title").split()),
        body=_text(entry.get("body"), where, "body"),
        done=_text(entry.get("done"), where, "done"),
        after=tuple(
            dict.fromkeys(
                _text(each, where, "after") for each in (after if isinstance(after, list) else [after])
            )
        ),
    )


def _refuse_unknown_fields(entry: dict[str, object], known: Sequence[str], where: str) -> None:
    if (unknown := next((name for name in entry if name not in known), None)) is not None:
        raise UsageError(
            f"{where} has the unknown key `{one_line(unknown, 50)}`. A plan only describes work, "
            f"with {', '.join(f'`{name}`' for name in known)}."
        )


def _text(value: object, where: str, name: str) -> str:
    if value is not None and type(value) not in (str, int):
        raise UsageError(f"{where} has something other than text in `{name}`. Write it as a string.")
    text = "" if value is None else str(value).strip()
    return text and clean_text(text, f"`{name}` of {where.lower()}", MAX_PLAN_CHARACTERS)


def _from_checklist(text: str) -> tuple[list[PlanStep], str]:
    about, items = _split_checklist(text)
    if not items:
        raise UsageError(f"The plan has no steps. Write each as `- [ ] Title`, or write JSON: {JSON_FORM}")
    lines = [(item["text"] or "").strip() for item, _ in items]
    # A word before a colon is a key only if no other item starts with it, so `fix: ...` twice is two titles.
    words = [keyed["key"] if (keyed := _KEYED.fullmatch(line)) else None for line in lines]
    is_keyed = [word is not None and words.count(word) == 1 for word in words]
    keys = [
        word if word and own else str(n) for n, (word, own) in enumerate(zip(words, is_keyed, strict=True), 1)
    ]
    orders = [_stated_order(line, keys) for line in lines]
    is_sequence = all(after is None for _, after in orders)
    done_already = {key for key, (item, _) in zip(keys, items, strict=True) if item["mark"].strip()}
    steps: list[PlanStep] = []
    for key, own, (line, after), (item, rest) in zip(keys, is_keyed, orders, items, strict=True):
        if item["mark"].strip():
            continue
        keyed = _KEYED.fullmatch(line) if own else None
        body, *done = _DONE.split(textwrap.dedent("\n".join(rest)), maxsplit=1)
        earlier = [step.key for step in steps[-1:]] if is_sequence else after or []
        steps.append(
            PlanStep(
                key=key,
                title=" ".join((keyed["title"] if keyed else line).split()),
                body=body.strip(),
                done="".join(done).strip(),
                after=tuple(dict.fromkeys(each for each in earlier if each not in done_already)),
            )
        )
    return steps, "\n".join(about).strip()


def _split_checklist(text: str) -> tuple[list[str], list[tuple[re.Match[str], list[str]]]]:
    """The lines that belong to no item, and each top-level item with the lines below it."""
    about: list[str] = []
    items: list[tuple[re.Match[str], list[str]]] = []
    target, fence, is_fence_indented = about, "", False
    for line in text.split("\n"):
        if (
            is_fence_indented and line[:1].strip()
        ):  # As in Markdown, a code block ends with the item that holds it.
            fence = ""
        if not fence:
            line = re.sub(r"^[ \t]+", lambda indent: indent[0].expandtabs(4), line)
        item = None if fence else _ITEM.fullmatch(line.replace("\u00a0", " ").rstrip())
        if item and (not items or len(item["indent"]) <= len(items[0][0]["indent"]) + 1):
            items.append((item, target := []))
            continue
        # An unindented line after an empty one is no longer part of the item above.
        if not fence and line[:1].strip() and (line.startswith("#") or (target and not target[-1].strip())):
            target = about
        if marks := _FENCE.match(line):
            is_fence_indented = is_fence_indented if fence else line[0].isspace()
            fence = marks[1] if not fence else "" if marks[1].startswith(fence) else fence
        target.append(line)
    return about, items


def _stated_order(line: str, keys: Sequence[str]) -> tuple[str, list[str] | None]:
    """The line without its closing `(after: ...)`, and the keys that are named there, if it has one."""
    if not (found := _AFTER.search(line)):
        return line, None
    named = [key for key in re.split(r"[\s,;`]+", found["keys"]) if key and (key in keys or key != "and")]
    if [key.lower() for key in named] in (["none"], ["nothing"]) and named[0] not in keys:
        named = []
    # Without the colon, words that are no keys belong to the title, as in "Clear the cache (after a logout)".
    if not found["colon"] and len(named) > 1 and any(key not in keys for key in named):
        return line, None
    return line[: found.start()].rstrip(), named


def as_checklist(plan: Plan) -> str:
    """The plan in the form that a person edits, which `read_plan` reads back."""
    items = []
    for step in plan.steps:
        details = "\n".join(filter(None, (step.body, step.done and f"Done when: {step.done}")))
        items.append(f"- [ ] {step.key}: {step.title} (after: {', '.join(step.after) or 'none'})")
        items += [textwrap.indent(details, "  ")] if details else []
    return "\n".join(items) + "\n"
