import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from idkmesh.connectors.presets import PRESETS
from idkmesh.connectors.presets.transcripts import closing_words, files_edited, transcript

CALL = {"command": "make\n test"}
LOGS = {
    "claude-code": [
        {"type": "system", "subtype": "init"},
        {"type": "assistant", "message": {"content": [{"type": "text", "text": "I will test."}]}},
        {"type": "assistant", "message": {"content": [{"type": "tool_use", "name": "shell", "input": CALL}]}},
        {"type": "user", "message": {"content": [{"type": "tool_result", "content": [{"text": "ok"}]}]}},
        {"type": "result", "is_error": True, "result": "gave up"},
    ],
    "codex": [
        {"type": "item.completed", "item": {"type": "agent_message", "text": "I will test."}},
        {"type": "item.started", "item": {"type": "command_execution", **CALL}},
        {"type": "item.completed", "item": {"type": "command_execution", "aggregated_output": "ok\n"}},
        {"type": "turn.failed", "error": {"message": "gave up"}},
    ],
}


@pytest.mark.parametrize("driver", LOGS)
def test_events_become_words_calls_and_results(driver):
    lines = ["a warning\n", *map(json.dumps, LOGS[driver]), '{"torn']
    expected = ["a warning", "I will test.", "> shell make test", "    ok", "! gave up", '{"torn']
    assert list(transcript(driver, lines)) == expected
    assert list(transcript("command", lines))[1:] == lines[1:]


@pytest.mark.parametrize("driver", LOGS)
def test_closing_words_are_the_last_message_without_calls_or_results(driver):
    lines = [*map(json.dumps, LOGS[driver])]
    later = [line.replace("test.", "stop.") for line in lines]
    assert closing_words(driver, ["a warning", *lines, *later, '{"torn']) == "I will stop."
    assert closing_words("aider", lines) == ""


def test_a_line_is_shown_before_the_next_is_read_and_long_results_are_cut():
    def growing():
        yield json.dumps({"acp": "result", "text": "line\n" * 100})
        raise AssertionError("read too far")

    shown = transcript("acp", growing())
    assert [next(shown) for _ in range(7)][-2:] == ["    line", "    … 94 more lines"]


@given(
    st.sampled_from(PRESETS), st.sampled_from([event for log in LOGS.values() for event in log]), st.data()
)
def test_an_event_of_any_shape_gives_single_lines(driver, event, data):
    odd = st.none() | st.integers() | st.text() | st.lists(st.text()) | st.dictionaries(st.text(), st.none())
    damaged = event | {data.draw(st.sampled_from(list(event))): data.draw(odd)}
    assert all("\n" not in line for line in transcript(driver, [json.dumps(damaged)]))


def test_files_count_as_edited_only_when_an_editing_tool_names_them():
    uses = [{"type": "tool_use", "name": name, "input": {"file_path": name}} for name in ("Read", "Write")]
    patch = {"type": "file_change", "changes": [{"kind": "update", "path": "a.py"}]}
    assert list(files_edited({"type": "assistant", "message": {"content": uses}})) == ["Write"]
    assert list(files_edited({"type": "item.completed", "item": patch})) == ["a.py"]
