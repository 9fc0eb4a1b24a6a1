from hypothesis import given
from hypothesis import strategies as st

from idkmesh.connectors.acp.updates import UpdateLog
from idkmesh.connectors.models.loose_json import parsed
from idkmesh.connectors.presets.transcripts import closing_words, files_edited, transcript


def chunk(words, kind="agent_message_chunk"):
    return {"sessionUpdate": kind, "content": {"type": "text", "text": words}}


def call(name, **fields):
    return {"sessionUpdate": "tool_call_update", "toolCallId": name, **fields}


UPDATES = [
    chunk("Hm.", "agent_thought_chunk"),
    chunk("I wi"),
    chunk("ll test."),
    call("1", kind="execute", title="bash", status="pending", rawInput={}),
    call("2", kind="edit", title="Edit a.py", status="in_progress", locations=[{"path": "a.py"}]),
    call("1", status="in_progress", rawInput={"command": "make test"}),
    call("1", status="completed", content=[{"type": "content", "content": {"text": "ok"}}]),
    call("2", status="completed", title=None),
    call("3", kind="edit", title="Edit b.py", status="failed", locations=[{"path": "b.py"}]),
    chunk("Do"),
    chunk("ne."),
]


def logged(updates):
    lines = []
    log = UpdateLog(lines.append)
    for update in updates:
        log.take(update)
    log.end_turn()
    return lines


def test_chunks_and_updates_become_whole_messages_calls_and_edited_files():
    lines = logged(UPDATES)
    assert list(transcript("acp", lines)) == [
        "I will test.",
        "> Edit a.py",
        "> execute make test",
        "    ok",
        "> Edit b.py",
        "    failed",
        "Done.",
    ]
    assert closing_words("acp", lines) == "Done."
    assert [path for line in lines for path in files_edited(parsed(line))] == ["a.py"]


@given(st.sampled_from(UPDATES), st.data())
def test_an_update_of_any_shape_gives_single_lines(update, data):
    odd = st.none() | st.integers() | st.text() | st.lists(st.text()) | st.dictionaries(st.text(), st.none())
    damaged = update | {data.draw(st.sampled_from(list(update))): data.draw(odd)}
    assert all("\n" not in line for line in transcript("acp", logged([damaged, None, *UPDATES])))
