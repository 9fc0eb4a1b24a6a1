import pytest

from tests.policy.routing.asking import SMALL, routed, verdict

GATED = {
    "security": "src/auth/views.py app/OAuthClient.kt lib/crypto.rs web/login.ts pkg/tls/config.go",
    "permissions": "app/permissions.py infra/iam.tf k8s/rbac/role.yaml AccessControl.java main.rego",
    "credentials": ".env .env.production config/secrets.yml certs/server.pem src/password_reset.py .npmrc",
    "release": ".github/workflows/test.yml .gitlab-ci.yml Jenkinsfile scripts/release.sh .goreleaser.yaml",
    "governance": "CODEOWNERS .github/CODEOWNERS docs/CODEOWNERS LICENSE GOVERNANCE.md idkmesh.toml",
}
INNOCENT = """
src/author.py src/authors/list.py src/tokenizer.py src/tokens.py db/session.py src/keyboard.py src/oracle.py
tests/test_auth.py tests/fixtures/server.pem pkg/auth/login_test.go web/auth.spec.ts src/AuthServiceTest.java
docs/security.md docs/auth/conf.py src/auth/README.md web/login.css .env.example src/license.py src/owners.py
RELEASE_NOTES.md src/secretary.py web/LoginButton.tsx src/test pyproject.toml notes.txt app.local
"""


@pytest.mark.parametrize(("gate", "path"), [(gate, path) for gate in GATED for path in GATED[gate].split()])
def test_a_sensitive_path_requires_its_gate(gate, path):
    decision = routed("fix the failing test", paths=["README.md", path])
    assert verdict(decision) == ("human_gate_then_agent", "T4", (gate,))
    assert path in decision.explanation[0]


@pytest.mark.parametrize("path", INNOCENT.split())
def test_tests_docs_and_harmless_names_are_not_gated(path):
    assert verdict(routed("fix the failing test", paths=[path])) == SMALL


@pytest.mark.parametrize("path", ["app/migrations/0002_x.py", "db/schema.rb", "api/orders.proto"])
def test_a_schema_path_sets_a_floor_and_no_gate(path):
    assert verdict(routed("fix the failing test", paths=[path])) == ("agent_candidate", "T3", ())


@pytest.mark.parametrize(
    ("title", "path"),
    [
        ("Add OAuth login", "src/auth/oauth.py"),
        ("Change the permission check", "app/permissions.py"),
        ("Rotate the API key", "config/secrets.yml"),
        ("Update the release workflow", ".github/workflows/release.yml"),
        ("Add me to CODEOWNERS", "CODEOWNERS"),
    ],
)
def test_the_words_and_paths_of_one_topic_share_a_gate(title, path):
    assert routed(title, paths=[path]).gates == routed(title).gates


def test_many_paths_make_one_short_printable_sentence():
    paths = [f"auth/\x1b[2J\udcff{'long' * 60}{number}.py" for number in range(2000)]
    decision = routed("x", paths=paths)
    (sentence,) = decision.explanation
    assert "1999 more" in sentence
    assert sentence.isprintable()
    assert len(sentence) < 300
    assert routed("x", paths=paths[::-1]).model_dump_json() == decision.model_dump_json()
