"""Asks a remote model for one whole reply, and retries failed requests until it is cancelled."""

import asyncio
import random
from collections import Counter
from collections.abc import Callable, Coroutine, Sequence
from functools import partial
from typing import TYPE_CHECKING

from ralx.agent.conversation import Listener, ModelError, Reply, Request
from ralx.agent.providers.endpoint import INSTALL, Endpoint
from ralx.agent.providers.errors import FailureKind, RequestFailed
from ralx_workers import Cancellation

if TYPE_CHECKING:
    from ralx.agent.providers.base import ProviderApi

PAUSES = (0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 30.0, 30.0)
"""The longest pause before each retry, in seconds, unless the server asks for a longer one."""

READ_TIMEOUT = 600.0
"""Seconds without a byte before a stream counts as dead. A local model can be that slow to read a prompt."""


class RemoteModel:
    """It holds no connection, thread or descriptor between replies, so it needs no closing."""

    def __init__(
        self, endpoint: Endpoint, pauses: Sequence[float] = PAUSES, read_timeout: float = READ_TIMEOUT
    ) -> None:
        self._endpoint = endpoint
        self._pauses = pauses
        self._read_timeout = read_timeout
        self._api: ProviderApi | None = None
        self._has_replied = False

    def reply(self, request: Request, listener: Listener, scope: Cancellation) -> Reply:
        """Return only a complete reply, so that no tool call from a broken stream is ever run.

        Raises `ModelError`, or `Cancelled` as soon as `scope` is. The listener is not called afterwards.
        """
        scope.check()
        return _until_cancelled(partial(self._reply_with_retries, request, listener), scope)

    async def _reply_with_retries(self, request: Request, listener: Listener) -> Reply:
        if self._api is None:
            # An SDK takes a second or more to load, and Ctrl-C should not wait for that.
            self._api = await asyncio.to_thread(self._load)
        failures: Counter[int | FailureKind] = Counter()
        while True:
            try:
                reply = await self._api.attempt(request, listener.token)
            except RequestFailed as failure:
                retries, alike = failures.total(), failures[failure.kind]
                if retries == len(self._pauses) or not failure.is_retryable(alike, self._has_replied):
                    raise failure.final_error(self._endpoint, retries) from None
                failures[failure.kind] += 1
                # The jitter keeps sub-agents that were refused together from retrying together.
                seconds = max(failure.retry_after, self._pauses[retries] * random.uniform(0.75, 1))
                listener.retrying(failure.summary(self._endpoint), seconds)
            else:
                self._has_replied = True
                return reply
            await asyncio.sleep(seconds)

    def _load(self) -> "ProviderApi":
        try:
            if self._endpoint.provider == "anthropic":
                from ralx.agent.providers.anthropic_messages import AnthropicMessages

                return AnthropicMessages(self._endpoint, self._read_timeout)
            if self._endpoint.provider == "openai-responses":
                from ralx.agent.providers.openai_responses import OpenAiResponses

                return OpenAiResponses(self._endpoint, self._read_timeout)
            from ralx.agent.providers.openai_chat import OpenAiChat

            return OpenAiChat(self._endpoint, self._read_timeout)
        except ImportError as error:
            raise ModelError(f"the {self._endpoint.sdk} SDK lacks {error.name}: {INSTALL}") from None


def _until_cancelled(work: Callable[[], Coroutine[None, None, Reply]], scope: Cancellation) -> Reply:
    """Run `work` as a task, because a task can be stopped and its socket closed. A blocking call cannot.

    This is not `asyncio.run`, which would wait for a thread that is stuck looking up a name.
    """
    loop = asyncio.new_event_loop()
    task = loop.create_task(work())
    try:
        with scope.child() as own:

            def stop() -> None:
                loop.remove_reader(own.fileno())
                task.cancel()

            loop.add_reader(own.fileno(), stop)
            try:
                loop.run_until_complete(asyncio.wait([task]))
            finally:
                stop()
    finally:
        loop.run_until_complete(asyncio.gather(task, return_exceptions=True))
        loop.run_until_complete(loop.shutdown_asyncgens())
        loop.close()
    scope.check()
    return task.result()
