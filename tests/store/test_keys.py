from idkmesh.domain.codes import Role
from idkmesh.domain.operator import TrustedKey
from idkmesh.domain.signed import Start
from idkmesh.store.home import Home
from idkmesh.store.keys import Identity, Keys
from tests.support.lifecycle import DIGEST

START = Start(delegation="task", request=DIGEST)


def test_a_signature_binds_the_message_the_nonce_and_the_key(tmp_path):
    signed, keys = Keys(Home(tmp_path)).sign(Identity.OWNER, START), Keys(Home(tmp_path))
    assert Role.REVIEWER in keys.signer(signed, {}).roles
    for edit in (
        {"message": START.model_copy(update={"delegation": "another"})},
        {"nonce": "another"},
        {"key": keys.public[Identity.CONTROL]},
        {"signature": "not hex"},
    ):
        assert keys.signer(signed.model_copy(update=edit), {}) is None


def test_another_homes_key_counts_only_with_the_roles_that_the_operator_gave_it(tmp_path):
    ours, theirs = Keys(Home(tmp_path / "ours")), Keys(Home(tmp_path / "theirs"))
    signed = theirs.sign(Identity.OWNER, START)
    assert ours.signer(signed, {}) is None
    trusted = {"teammate": TrustedKey(public=signed.key, roles={Role.PROPOSER})}
    assert ours.signer(signed, trusted).roles == {Role.PROPOSER}
