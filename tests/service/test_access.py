import json

import pytest
from typer.testing import CliRunner

from idkmesh.cli.tokens import app
from idkmesh.domain.codes import Role
from idkmesh.domain.errors import IdkmeshError, Refused
from idkmesh.domain.model import digest_of
from idkmesh.domain.signed import Start
from idkmesh.policy.authority import Principal
from idkmesh.service.auth import access
from idkmesh.service.installation import Installation
from idkmesh.store.home import Home
from tests.support.repos import make_repo


@pytest.fixture
def installation(tmp_path, monkeypatch):
    monkeypatch.setenv("IDKMESH_HOME", str(tmp_path / "home"))
    return Installation(Home(tmp_path / "home"))


def tokens(*arguments):
    return json.loads(CliRunner().invoke(app, ["api", *arguments, "--json"], catch_exceptions=False).stdout)


def test_a_token_is_shown_once_and_no_secret_is_stored(installation, tmp_path, monkeypatch):
    repo = make_repo(tmp_path / "repo", {"src/a": ""})
    monkeypatch.chdir(repo / "src")
    made = tokens("add", "ci", "--role", "dispatcher")
    secret = made.pop("token")
    assert tokens("list") == [made] and made["repositories"] == [str(repo.resolve())]
    caller = access.bearer_of(installation.home, secret)
    code = access.sign_in_link(installation, caller, "http://127.0.0.1:1").partition("=")[2]
    session, _ = access.sign_in(installation.home, code, "browser")
    assert access.session_of(installation.home, session) == caller
    files = [path for path in installation.home.root.rglob("*") if path.is_file()]
    stored = "".join(f"{path}{path.read_text()}" for path in files)
    assert not any(each[-64:] in stored for each in (secret, code, session.path, session.cookie))
    assert tokens("revoke", "ci")["revoked"] and tokens("list") == []


def test_a_token_signs_under_its_own_name_until_it_is_revoked(installation):
    token, _ = access.add_token(installation, "ci", [Role.DISPATCHER], [])
    signed = installation.keys.sign(token, Start(delegation="a", request=digest_of(b"")))
    session, _ = access.sign_in(
        installation.home,
        access.sign_in_link(installation, access.Caller(token), "").partition("=")[2],
        "browser",
    )
    assert installation.keys.signer(signed, {}) == Principal("ci", frozenset({Role.DISPATCHER}))
    access.revoke_token(installation.home, "ci")
    # A new token of the same name inherits nothing.
    access.add_token(installation, "ci", [Role.DISPATCHER], [])
    assert installation.keys.signer(signed, {}) is None
    with pytest.raises(Refused):
        access.session_of(installation.home, session)


@pytest.mark.parametrize(
    ("name", "role"),
    [("owner", "reviewer"), ("taken", "reviewer"), ("../up", "reviewer"), ("a", "verifier"), ("a", "worker")],
)
def test_a_token_cannot_pass_for_another_signer(installation, name, role):
    access.add_token(installation, "taken", [], [])
    with pytest.raises(IdkmeshError):
        access.add_token(installation, name, [Role(role)], [])
    assert [token["roles"] for token in tokens("list")] == [[]]


def test_a_service_that_listens_everywhere_is_opened_on_loopback(installation):
    assert access.sign_in_link(installation, access.OWNER, "http://0.0.0.0:8").startswith(
        "http://127.0.0.1:8/"
    )
