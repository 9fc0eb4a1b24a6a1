"""Attachments and questions on the pages and in the API."""

import base64

import pytest

from tests.support.web import program

pytestmark = pytest.mark.long
expect = pytest.importorskip("playwright.sync_api").expect

ANSWER = 'cd "$IDKMESH_ATTACHMENTS"; wc -c * | grep -v total | sed "s/^ *//" > "$IDKMESH_SUMMARY"'
SEND = """([type, name, text]) => {
  const data = new DataTransfer();
  data.items.add(new File([text], name));
  const event = type === "paste" ? new ClipboardEvent(type, { clipboardData: data }) : new DragEvent(type, { dataTransfer: data });
  dispatchEvent(event);
}"""  # noqa: E501


def test_pasted_dropped_and_chosen_files_reach_the_agent_that_answers(shared_mesh, page):
    shared_mesh.configure(shared_mesh.agent(ANSWER))
    page.goto(f"{page.root}/new")
    page.get_by_role("textbox", name="Task").fill("What do these show?")
    page.get_by_label("This is a question").check()
    listed = page.locator("#attached li")
    for count, (how, name, text) in enumerate((("paste", "image.png", "a"), ("paste", "image.png", "bb")), 1):
        page.evaluate(SEND, [how, name, text])
        expect(listed).to_have_count(count)
    page.evaluate(SEND, ["drop", "<b>&.log", "ccc"])
    expect(listed).to_have_count(3)
    big = {"name": "big.gif", "mimeType": "image/gif", "buffer": b"GIF89a" + bytes(6 * 1024**2)}
    page.locator("#attach").set_input_files(big)
    expect(page.locator("#attach-problem")).to_contain_text("an image may have 5 MiB")
    listed.first.get_by_role("button", name="Remove").click()
    page.reload()
    expect(listed).to_have_count(2)
    page.get_by_role("button", name="Dispatch to").click()
    answer = page.get_by_role("region", name="Answer", exact=True)
    expect(answer).to_contain_text("3 <b>&.log\n2 image-2.png")
    expect(page.locator("#task")).to_contain_text("Attached: image-2.png, <b>&.log")


def test_the_api_takes_a_large_attachment(shared_mesh):
    shared_mesh.configure(shared_mesh.agent(ANSWER))
    file = {"name": "big.log", "content": base64.b64encode(bytes(15_000_000)).decode()}
    reply = program(shared_mesh, "dispatcher").post(
        "/v1/delegations", json={"title": "How big?", "ask": True, "attach": [file]}
    )
    assert shared_mesh.wait_until_idle(reply.json()["id"]).answer == "15000000 big.log"
