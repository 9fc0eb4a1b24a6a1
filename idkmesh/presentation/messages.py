"""What became of a person's message, in the words that the terminal and the pages use."""

from idkmesh.domain.conversation import SentMessage
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.states import NEEDS_A_PERSON


def delivery_of(d: Delegation, message: SentMessage) -> str:
    if message.run and message.delivered_at:
        return f"delivered to run {message.run.rpartition('-r')[2]} at {message.delivered_at:%H:%M:%S} UTC"
    if not d.is_open or message.is_withdrawn:
        return "never delivered"
    return "waiting for the next run" if d.state in NEEDS_A_PERSON else "on its way to the agent"
