"""Reads a subscription's saved login for the gateway."""

from idkmesh.connectors.models.drivers import checked_key
from idkmesh.connectors.models.loose_json import parsed, text
from idkmesh.connectors.models.upstream import Upstream
from idkmesh.connectors.presets.preset import Login
from idkmesh.store.secrets import SecretUnavailable


def token_in(login: Login, saved: str) -> str:
    """The token in a saved login. Empty if the value is an API key, whose use must be metered like any other key's."""
    token = text(parsed(saved), *login.token_at) if login.token_at else saved
    return "" if login.api_key_prefix and token.startswith(login.api_key_prefix) else token


def upstream_of(
    login: Login, reference: str, saved: str, base_url: str | None, model: str | None
) -> Upstream:
    if not (token := token_in(login, saved)):
        raise SecretUnavailable(f"{reference} holds no subscription login. To get one, {login.step}.")
    headers = {
        name: checked_key(reference, text(parsed(saved), *at)) for name, at in login.headers_at.items()
    }
    return Upstream(
        base_url=base_url or login.base_url,
        protocols=(login.protocol,),
        model=model,
        key=checked_key(reference, token),
        headers={"authorization": f"Bearer {token}", **headers},
    )
