from idkmesh.domain import observation as o
from idkmesh.service.background.notifications import Notifier
from idkmesh.service.installation import Installation
from idkmesh.store.home import Home
from tests.policy.test_paused_runs import FOUND, PAUSED, paused


async def test_a_paused_run_is_notified_once_for_each_question_however_often_it_is_found_again(
    tmp_path, monkeypatch
):
    installation, sent = Installation(Home(tmp_path)), []
    process, _, _ = paused()
    installation.ledger.create("key", process.journal.events[0])

    async def send(self, reference, d):
        sent.append(d.detail)

    monkeypatch.setattr(Notifier, "_send", send)
    for question in (
        None,
        PAUSED,
        PAUSED,
        PAUSED.model_copy(update={"question": "Why?", "occasion": "next"}),
    ):
        for news in (o.Silent(), FOUND, question) if question else ():
            process.report(news)
        with installation.ledger.transaction("task") as change:
            for event in process.journal.events[change.delegation.seq :]:
                change.add(event)
        await Notifier(installation).send_next("env:HOOK")
    assert sent == ["The agent asks: Which?", "The agent asks: Why?"]
