"""Encrypts the text in the JSON that `--print-signal` prints, and decrypts it when the signal arrives.

Temporal's Web UI stores pasted JSON in the workflow's history without encrypting it.
"""

import json
from typing import Any

from idkmesh.domain.signed import Decision, Signed
from idkmesh.store.encryption import Cipher, DecryptionError, is_encrypted_text


def printable(signal: Signed[Decision], cipher: Cipher) -> dict[str, Any]:
    """The signal with its text encrypted.

    The signature is encrypted too, because a reader could use the signature to test guesses at a short text.
    """
    printed = signal.model_dump(mode="json")
    if signal.message.text:
        printed["message"]["text"] = cipher.encrypt_text(signal.message.text)
        printed["signature"] = cipher.encrypt_text(signal.signature)
    return printed


def decrypted(pasted: str, cipher: Cipher) -> str:
    """The JSON of the signal as it was signed. Input that does not decrypt is returned unchanged."""
    try:
        signal = json.loads(pasted)
        if not (is_encrypted_text(signal["signature"]) and is_encrypted_text(signal["message"]["text"])):
            return pasted
        signal["signature"] = cipher.decrypt_text(signal["signature"])
        signal["message"]["text"] = cipher.decrypt_text(signal["message"]["text"])
    except (ValueError, LookupError, TypeError, RecursionError, DecryptionError):
        return pasted
    return json.dumps(signal)
