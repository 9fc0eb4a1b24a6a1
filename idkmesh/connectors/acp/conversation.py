"""One run's conversation with an ACP agent: a new or resumed session, the prompt, and the person's messages."""

import asyncio
import base64
import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, cast

import acp
from acp import schema
from pydantic import ValidationError

from idkmesh.connectors.acp.channel import CHECK_COMMAND, NEVER_SPOKE, AcpChannel
from idkmesh.connectors.acp.client import Client
from idkmesh.execution import awake
from idkmesh.execution.channel import Link
from idkmesh.execution.mailbox import Message

_GREETING_SECONDS = 120
_REPLAY_PAUSE_SECONDS = 0.3
_TOOL_CALL_SECONDS = 10
# Agents that remove a cancelled turn from their session, with its prompt, by the names that they report.
_FORGET_CANCELLED_TURNS = ("gemini-cli",)
_AUTHENTICATION_REQUIRED = -32000


class Broken(Exception):
    """The agent did not finish its work. The message says why."""


async def converse(channel: AcpChannel, link: Link) -> int:
    client = Client(link)
    agent = acp.connect_to_agent(cast(acp.Client, client), client)
    try:
        await Conversation(channel, link, client, agent).run()
    except ConnectionError:
        if client.has_spoken:
            client.log.error("The agent exited, or was stopped, before the end of its turn.")
        else:
            client.log.error(NEVER_SPOKE)
    except (Broken, acp.RequestError, ValidationError) as error:
        client.log.error(_explained(error))
    else:
        return 0
    finally:
        client.end_turn()
        await agent.close()
    return 1


def _text(words: str) -> schema.TextContentBlock:
    return schema.TextContentBlock(type="text", text=words)


def _explained(error: Exception) -> str:
    if isinstance(error, ValidationError):
        return f"The agent's {error.title} does not follow the Agent Client Protocol."
    if not isinstance(error, acp.RequestError):
        return str(error)
    said = f"{error} {json.dumps(error.data, ensure_ascii=False) if error.data else ''}".strip()
    if error.code == _AUTHENTICATION_REQUIRED:
        return f"The agent wants a login or key ({said}). Give its connection a `model`, or a `secret`."
    return said


class Conversation:
    """Leads an agent through the turns of one run."""

    def __init__(self, channel: AcpChannel, link: Link, client: Client, agent: acp.Agent) -> None:
        self._channel, self._link, self._client, self._agent = channel, link, client, agent
        self._can = schema.AgentCapabilities()
        self._session = ""
        self._has_begun = False
        self._forgets_cancelled_turns = False
        self._forgotten: list[Any] = []
        self._next_message = asyncio.create_task(link.next_message())

    async def run(self) -> None:
        try:
            await self._greet()
            servers = list(self._mcp_servers())
            if not await self._resume(servers):
                created = await self._agent.new_session(cwd=self._channel.checkout, mcp_servers=servers)
                self._session = created.session_id
                await self._turn([_text(self._channel.instruction), *self._images()], self._begin)
            while message := self._waiting_message():
                await self._turn([_text(message.text)], partial(self._link.confirm, message))
        finally:
            self._next_message.cancel()

    def _waiting_message(self) -> Message | None:
        if not self._next_message.done():
            return self._link.waiting_message()  # It may have arrived since the task last looked.
        message = self._next_message.result()
        self._next_message = asyncio.create_task(self._link.next_message())
        return message

    async def _greet(self) -> None:
        try:
            async with awake.timeout(_GREETING_SECONDS):
                greeting = await self._agent.initialize(protocol_version=acp.PROTOCOL_VERSION)
        except TimeoutError:
            raise Broken(
                f"The program did not answer in the Agent Client Protocol. {CHECK_COMMAND}"
            ) from None
        if greeting.protocol_version != acp.PROTOCOL_VERSION:
            raise Broken(
                f"The agent speaks version {greeting.protocol_version} of the Agent Client Protocol, and idkmesh "
                f"speaks version {acp.PROTOCOL_VERSION}. Install a version of the agent that does too."
            )
        self._can = greeting.agent_capabilities or self._can
        about = greeting.agent_info
        self._forgets_cancelled_turns = about is not None and about.name in _FORGET_CANCELLED_TURNS

    def _begin(self) -> None:
        self._has_begun = True
        self._link.began(self._session)

    async def _resume(self, servers: list[Any]) -> bool:
        """Continue the earlier session for one turn. Returns False if the agent must start afresh."""
        if not (session := self._channel.resume_id):
            return False
        self._session, checkout = session, self._channel.checkout
        try:
            if self._can.session_capabilities and self._can.session_capabilities.resume:
                await self._agent.resume_session(cwd=checkout, session_id=session, mcp_servers=servers)
            elif self._can.load_session:
                await self._agent.load_session(cwd=checkout, session_id=session, mcp_servers=servers)
                await self._wait_for_end_of_replay()
            else:
                raise Broken("the agent cannot load a session")
            # Some agents load a session from another folder, and fail only at its first prompt.
            images = self._images() if self._channel.forgets_images else ()
            await self._turn([_text(self._channel.resume_prompt), *images], self._begin)
        except (Broken, acp.RequestError) as error:
            if self._has_begun:
                raise
            self._link.cannot_resume(_explained(error))
        return self._has_begun

    async def _wait_for_end_of_replay(self) -> None:
        """Some agents go on replaying a session's history after they have answered the request to load it."""
        seen = None
        while seen != self._client.updates_ignored:
            seen = self._client.updates_ignored
            await asyncio.sleep(_REPLAY_PAUSE_SECONDS)

    async def _turn(self, prompt: list[Any], on_taken: Callable[[], None]) -> None:
        prompt, self._forgotten, is_finished = [*self._forgotten, *prompt], [], False
        self._client.begin_turn(on_taken)
        interrupting = asyncio.create_task(self._interrupt_for_message())
        try:
            ended = await self._agent.prompt(session_id=self._session, prompt=prompt)
        except acp.RequestError:
            if not self._client.is_cancelling:  # Some agents answer a cancelled prompt with an error.
                raise
        else:
            self._client.note_reply()
            is_finished = ended.stop_reason == "end_turn"
            if not is_finished and not self._client.is_cancelling:
                raise Broken(f"The agent stopped before it had finished ({ended.stop_reason}).")
        finally:
            interrupting.cancel()
            self._client.end_turn()
        if self._forgets_cancelled_turns and not is_finished:
            self._forgotten = prompt

    async def _interrupt_for_message(self) -> None:
        """Cancel the turn when a message waits, since the protocol cannot add words to a turn.

        Wait for a tool call first, because some agents forget a prompt that is cancelled before the model's first
        reply. A tool call gets a few seconds to finish, so that a quick edit or test is not cut short.
        """
        await asyncio.shield(self._next_message)
        await self._client.called_a_tool.wait()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._client.calls_finished.wait(), _TOOL_CALL_SECONDS)
        self._client.is_cancelling = True
        with suppress(ConnectionError):
            await self._agent.cancel(session_id=self._session)

    def _images(self) -> Iterator[schema.ImageContentBlock]:
        for path, media_type in self._channel.images.items():
            if self._can.prompt_capabilities and self._can.prompt_capabilities.image:
                data = base64.b64encode(path.read_bytes()).decode()
                yield schema.ImageContentBlock(type="image", data=data, mime_type=media_type)
            else:
                self._link.log(
                    f"idkmesh: the agent takes no images, so it gets only the path of {path.name}."
                )

    def _mcp_servers(self) -> Iterator[Any]:
        for name, server in self._channel.mcp_servers.items():
            if server["type"] == "stdio":
                env = [schema.EnvVariable(name=key, value=value) for key, value in server["env"].items()]
                yield schema.McpServerStdio(
                    name=name, command=server["command"], args=server["args"], env=env
                )
            elif self._can.mcp_capabilities and self._can.mcp_capabilities.http:
                headers = [
                    schema.HttpHeader(name=key, value=value) for key, value in server["headers"].items()
                ]
                yield schema.HttpMcpServer(type="http", name=name, url=server["url"], headers=headers)
            else:
                self._link.log(
                    f"idkmesh: the agent takes no MCP server by its URL, so it runs without {name}."
                )
