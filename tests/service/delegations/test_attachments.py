from unittest.mock import Mock, call

import pytest

from idkmesh.domain.attachments import MAX_IMAGE_BYTES, MAX_TOTAL_BYTES
from idkmesh.domain.errors import UsageError
from idkmesh.domain.work import work_from
from idkmesh.service.delegations import attachments
from idkmesh.store.artifacts import Artifacts
from idkmesh.store.audit import referenced

TASK = work_from("Fix it")


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ([("../up.txt", b"x")], "not a plain file name"),
        ([("..", b"x")], "not a plain file name"),
        ([("a\nb", b"x")], "not a plain file name"),
        ([("\udcff.txt", b"x")], "not a plain file name"),
        ([("a" * 256, b"x")], "longer than 255 bytes"),
        ([("a.log", b"x"), ("A.LOG", b"y")], "another attachment has that name"),
        ([("shot.txt", b"GIF89a" + bytes(MAX_IMAGE_BYTES))], "an image may have 5 MiB"),
        ([("a", b"x"), ("b", bytes(MAX_TOTAL_BYTES))], "20 MiB in all"),
        ([(str(n), b"x") for n in range(21)], "at most 20 attachments"),
    ],
)
def test_a_bad_attachment_is_refused_before_anything_is_stored(tmp_path, files, words):
    with pytest.raises(UsageError, match=words):
        attachments.attach(Artifacts(tmp_path), TASK, files)
    assert not list(tmp_path.iterdir())


def test_an_attachment_is_stored_once_and_kept_by_gc(tmp_path):
    work = attachments.attach(Artifacts(tmp_path), TASK, [("a.log", b"boom")] * 2)
    [digest] = referenced(work.model_dump(mode="json"))
    assert Artifacts(tmp_path).read(digest) == b"boom"


def test_present_attachments_count_for_the_limits_but_are_not_read_or_stored_again(tmp_path):
    work = attachments.attach(Artifacts(tmp_path), TASK, [("a.log", b"boom")])
    artifacts = Mock(wraps=Artifacts(tmp_path))
    more = attachments.attach(artifacts, work, [("a.log", b"boom"), ("b.log", b"bang")])
    assert [each.name for each in more.attachments] == ["a.log", "b.log"]
    assert artifacts.mock_calls == [call.size(work.attachments[0].digest), call.put(b"bang")]
    for file, words in [(("A.log", b"boom"), "has that name"), (("c", bytes(MAX_TOTAL_BYTES - 3)), "in all")]:
        with pytest.raises(UsageError, match=words):
            attachments.attach(artifacts, work, [file])


def test_a_receipt_opens_only_an_upload(tmp_path):
    artifacts = Artifacts(tmp_path)
    receipt = attachments.keep_upload(artifacts, ("a.log", b"boom"))
    assert attachments.uploaded(artifacts, "a.log", receipt) == ("a.log", b"boom")
    for other in (artifacts.put(b"another repository's diff"), "sha256:zz", ""):
        with pytest.raises(UsageError, match="attach it again"):
            attachments.uploaded(artifacts, "a.log", other)
