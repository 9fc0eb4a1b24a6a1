"""An issue's images: which count, where they may come from, and who gets the token."""

import pytest

from idkmesh.connectors.forge.downloads import download
from idkmesh.connectors.github.uploads import is_upload
from idkmesh.domain.attachments import MAX_ATTACHMENTS, MAX_IMAGE_BYTES
from idkmesh.domain.work import WorkUnit
from idkmesh.policy.forge.images import images_in
from idkmesh.service.forge import images
from tests.support.github import FakeGitHub

PNG = b"\x89PNG\r\n\x1a\n"
GUID = "1aa7b9ca-1da1-42f2-8f50-3cea64142532"
ASSET = f"/user-attachments/assets/{GUID}"


@pytest.mark.parametrize(
    ("host", "url", "allowed"),
    [
        ("github.com", f"https://github.com{ASSET}", True),
        ("github.com", f"https://github.com/octo/app/assets/12/{GUID}", True),
        ("github.com", "https://private-user-images.githubusercontent.com/1/2-a.png?jwt=x.y", True),
        ("github.com", "https://github-production-user-asset-6210df.s3.amazonaws.com/1/a.png?X=%2F&y", True),
        ("github.com", "https://github-production-user-asset-000000.s3.amazonaws.com/1/a.png", False),
        ("github.com", "https://raw.githubusercontent.com/octo/secret/main/a.png", False),
        ("github.com", "https://github.com/octo/secret/raw/main/a.png", False),
        ("github.com", f"https://github.com{ASSET}/../../../octo/secret/raw/main/a.png", False),
        ("github.com", f"http://github.com{ASSET}", False),
        ("github.com", f"https://github.com:8443{ASSET}", False),
        ("github.com", f"https://github.com.example.invalid{ASSET}", False),
        ("github.com", f"https://github.com@example.invalid{ASSET}", False),
        ("github.com", f"https://g\u0131thub.com{ASSET}", False),
        ("git.example.invalid", f"https://git.example.invalid/storage/user/5/files/{GUID}", True),
        ("git.example.invalid", f"https://media.git.example.invalid/user/5/files/{GUID}", True),
        ("git.example.invalid", f"https://github.com{ASSET}", False),
    ],
)
def test_only_githubs_own_uploads_may_be_visited(host, url, allowed):
    assert is_upload(url, f"https://{host}") is allowed


def test_only_images_that_a_reader_sees_count():
    body = (
        '![a](/one "Title") [link](/no) `![b](/no)` <!-- ![c](/no) --> ![d][ref] ![a](/one)\n\n'
        '<IMG width=300 alt="x" src="/three?a=1&amp;b=2" />\n\n    ![e](/no)\n\n[ref]: /two\n\n```\n![f](/no)'
    )
    assert images_in([body, "![g](/four)"]) == ["/one", "/two", "/three?a=1&b=2", "/four"]


async def attached(repo, *urls):
    return await images.with_images(repo, WorkUnit(title="A task"), [f"![]({url})" for url in urls])


async def test_each_image_is_attached_or_has_its_reason(hub, repo, tmp_path):
    with FakeGitHub(tmp_path / "other") as other:
        good = hub.upload(PNG + b"good")
        reasons = {
            other.upload(PNG): "not uploaded to GitHub",
            hub.upload(PNG, leads_to=other.store(PNG)): "leads away",
            hub.upload(PNG + bytes(MAX_IMAGE_BYTES)): "more than 5 MiB",
            hub.upload(b"<svg/>"): "not a PNG",
            hub.url + ASSET: "404",
        }
        work = await attached(repo, good, *reasons)
        assert other.requests == []
    (image,) = work.attachments
    assert (image.name, image.url) == ("issue-image-1.png", good)
    assert repo.host.artifacts.read(image.digest) == PNG + b"good"
    assert [each.url for each in work.missing_images if reasons[each.url] in each.why] == list(reasons)


async def test_a_storage_host_gets_no_token(hub, tmp_path):
    with FakeGitHub(tmp_path / "storage") as storage:
        url, token = hub.upload(b"", leads_to=storage.store(PNG)), {"Authorization": f"Bearer {hub.token}"}
        assert await download(url, lambda _: True, 100, credentials=token) == PNG
        assert [call.has_credentials for call in (*hub.requests, *storage.requests)] == [True, False]


async def test_an_apps_token_gets_a_private_image_by_its_signed_address(hub, repo):
    hub.tokens[hub.token] = "mesh-app[bot]"
    assert len((await attached(repo, hub.upload(PNG))).attachments) == 1


async def test_the_limits_on_count_and_total_size_hold(hub, repo, monkeypatch):
    monkeypatch.setattr(images, "MAX_ATTACHMENTS", 2)
    monkeypatch.setattr(images, "MAX_TOTAL_BYTES", 100)
    work = await attached(repo, *(hub.upload(PNG + bytes(size)) for size in (60, 60, 1, 1)))
    assert [each.name for each in work.attachments] == ["issue-image-1.png", "issue-image-3.png"]
    assert ["in all" in each.why for each in work.missing_images] == [True, False]
    monkeypatch.undo()
    assert len((await attached(repo, *range(500))).missing_images) == MAX_ATTACHMENTS + 1
