import json
import random
import string
from urllib.parse import quote, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from idkmesh.execution.proxy.host_settings import host_settings
from idkmesh.execution.proxy.indexes import Index, with_indexes
from idkmesh.execution.proxy.settings import HostSettings, authorization_for
from idkmesh.execution.proxy.url_tokens import UrlTokens, looks_like_token
from idkmesh.execution.proxy.urls import Origin

TOKEN = "Zq7Kp2xW9mLd4RtY"
INDEX = Origin("https", "index.test", 443)
SOURCES = {
    "pip variable": ({}, {"PIP_EXTRA_INDEX_URL": "https://other.test/simple URL"}),
    "pip.conf": ({".pip/pip.conf": "[global]\nfind-links = URL\n"}, {}),
    "uv variable": ({}, {"UV_INDEX": "corp=URL"}),
    "uv.toml": ({".config/uv/uv.toml": '[[index]]\nurl = "URL"\n'}, {}),
    "npm variable": ({}, {"npm_config_registry": "URL"}),
    ".npmrc": ({".npmrc": "@us:registry=URL\n"}, {}),
    "corepack": ({}, {"COREPACK_NPM_REGISTRY": "URL"}),
    "yarn variable": ({}, {"YARN_NPM_REGISTRY_SERVER": "URL"}),
    ".yarnrc": ({".yarnrc": 'registry "URL"\n'}, {}),
    ".yarnrc.yml": ({".yarnrc.yml": 'npmRegistryServer: "URL"\n'}, {}),
    "cargo variable": ({}, {"CARGO_REGISTRIES_CORP_INDEX": "sparse+URL"}),
    "cargo source": ({".cargo/config.toml": '[source.m]\nregistry = "sparse+URL"\n'}, {}),
    "go variable": ({}, {"GOPROXY": "URL,direct"}),
    "go env": ({".config/go/env": "GOPROXY=URL|direct\n"}, {}),
}


def hidden(url):
    tokens = UrlTokens()
    return tokens, urlsplit(tokens.hide(url)).path


@pytest.mark.parametrize("target", [f"/{TOKEN}/r/", f"/r/?token={TOKEN}"])
@pytest.mark.parametrize(("files", "environ"), SOURCES.values(), ids=SOURCES)
def test_a_token_in_any_tools_index_url_stays_with_the_proxy(tmp_path, files, environ, target):
    url = f"https://index.test{target}"
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text.replace("URL", url))
    environ = {name: value.replace("URL", url) for name, value in environ.items()}
    settings = host_settings(environ, tmp_path, etc=tmp_path / "etc")
    inside = str([settings.env, settings.files, settings.read, settings, settings.url_tokens])
    assert settings.problems == [] and TOKEN not in inside
    (index,) = settings.url_tokens.indexes
    assert index.inside in inside
    assert settings.url_tokens.restore(INDEX, "GET", urlsplit(index.inside).path) == (INDEX, target)


def test_a_token_in_a_configured_index_stays_with_the_proxy():
    index = Index(name="corp", kind="python", url=f"https://index.test/{TOKEN}/simple", default=True)
    settings = with_indexes([index], HostSettings())
    assert "idkmesh-token-" in settings.env["PIP_INDEX_URL"] and TOKEN not in str(settings.env)


def test_a_token_that_reads_as_a_word_is_known_by_its_place_or_its_variable(tmp_path):
    environ = {
        "PIP_INDEX_URL": "https://me:pw@index.test/opensesame/simple",
        "GOPROXY": "https://index.test/t/swordfish/go",
        "CORP_TOKEN": "opensesame",
    }
    settings = host_settings(environ, tmp_path, etc=tmp_path)
    assert "opensesame" not in str(settings.env) and "swordfish" not in str(settings.env)
    page = urlsplit(settings.env["PIP_INDEX_URL"]).path + "/a/"
    assert authorization_for(settings.credentials, INDEX, "GET", page)


@pytest.mark.parametrize(
    "path",
    [
        "/artifactory/api/pypi/pypi-remote2/simple",
        "/api/v4/projects/48213977/packages/pypi/simple",
        "/Contoso/MyProject/_packaging/TeamFeed@Release/pypi/simple/",
        "/whl/nightly/rocm6.2.4",
        "/root/k8s-staging/+simple/",
        "/repository/npm_group/",
        "/whl/torch-2.1.0+cu121.html",
        "/acme-data-science/python311/simple",
        "/acme-data-science-pypi/winter-2026/simple",
    ],
)
def test_an_ordinary_index_url_is_unchanged(path):
    tokens, inside = hidden(f"https://index.test{path}")
    assert (inside, tokens.indexes) == (path, [])


@pytest.mark.parametrize("alphabet", [string.ascii_letters + string.digits + "-_", "0123456789abcdef"])
def test_random_tokens_are_recognised(alphabet):
    chance = random.Random(1)
    tokens = ["".join(chance.choices(alphabet, k=size)) for size in (16, 20, 32) for _ in range(300)]
    tokens += ["1b4e28ba-2fa1-11d2-883f-0016d3cca427", "tok-9f3a7c", "s3cr3t", "my-secret-path"]
    assert [token for token in tokens if not looks_like_token(token)] == []


@pytest.mark.parametrize(
    "passphrase",
    ["correct-horse-battery-staple", "CorrectHorseBatteryStaple", "sunshine123", "blue-owl-4821"],
)
def test_a_passphrase_is_a_token(passphrase):
    assert passphrase not in hidden(f"https://index.test/{passphrase}/simple")[1]


def test_the_placeholder_outlives_a_rotation():
    assert hidden(f"https://index.test/{TOKEN}/r")[1] == hidden(f"https://index.test/{TOKEN[::-1]}/r")[1]


@pytest.mark.parametrize(
    ("origin", "method", "target"),
    [
        (INDEX, "PUT", "{}/package"),
        (INDEX, "POST", "{}/upload"),
        (INDEX, "GET", "{}/../account"),
        (INDEX, "GET", "{}/-/npm/v1/tokens"),
        (INDEX, "GET", "/search{}"),
        (INDEX, "GET", "/idkmesh-relay/0123/https/other.test{}/a.whl/"),
        (Origin("https", "other.test", 443), "GET", "{}/a.whl"),
        (Origin("http", "index.test", 80), "GET", "{}/a.whl"),
    ],
)
def test_nothing_but_a_package_read_gets_the_token(origin, method, target):
    tokens, inside = hidden(f"https://index.test/{TOKEN}/r?key={TOKEN}")
    target = target.format(inside)
    assert tokens.restore(origin, method, target) == (origin, target)


@given(st.lists(st.integers(0, 40_000), max_size=6))
def test_every_spelling_is_masked_however_the_page_is_cut(cuts):
    token = "Zq7/Kp+2xW9=="
    tokens, _ = hidden(f"https://index.test/r?token={quote(token, safe='')}")
    (name,) = tokens.tokens
    once = quote(token, safe="")
    spellings = [
        token,
        once,
        quote(once),
        once.replace("%2F", "%2f"),
        json.dumps(token)[1:-1].replace("/", "\\/"),
    ]
    page = " é ".join(spellings * 400).encode()
    mask, places = tokens.mask(INDEX, "/r/a", is_error=False), [0, *sorted(cuts), None]
    sent = b"".join(mask.feed(page[places[n] : places[n + 1]]) for n in range(len(places) - 1))
    assert (sent + mask.feed(b"", last=True)).decode() == " é ".join([name] * 2000)


def test_a_link_to_another_server_is_relayed_unless_the_request_named_that_server():
    tokens, inside = hidden(f"https://index.test/{TOKEN}/r")
    link = f"https://files.test/a.whl?token={TOKEN}".encode()
    relayed = urlsplit(tokens.mask(INDEX, f"{inside}/a", is_error=False).whole(link).decode())
    assert relayed.netloc == "index.test" and TOKEN not in relayed.geturl()
    assert tokens.restore(INDEX, "GET", f"{relayed.path}?{relayed.query}") == (
        Origin("https", "files.test", 443),
        f"/a.whl?token={TOKEN}",
    )
    for asked, is_error in ((f"{inside}/a?next=files.test", False), (f"{inside}/a", True)):
        echoed = tokens.mask(INDEX, asked, is_error=is_error).whole(link).decode()
        assert echoed.startswith("https://files.test/a.whl?token=idkmesh-token-")
