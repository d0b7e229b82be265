"""Makes one streamed request. Both SDKs work alike, so a subclass only supplies the message formats."""

import json
import ssl
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable, Iterator, Mapping, Sequence
from contextlib import aclosing, contextmanager
from types import ModuleType
from typing import Any, Protocol

import httpx2

from ralx.agent.conversation import Message, ModelError, Reply, Request
from ralx.agent.providers.endpoint import Endpoint
from ralx.agent.providers.errors import FailureKind, RequestFailed
from ralx.agent.providers.history import alternating, fix_surrogates

Json = dict[str, Any]

CONNECT_SECONDS = 10


class ReplyBuilder(Protocol):
    """Builds a reply from the events of its stream."""

    def add(self, event: Json) -> str:
        """Returns the text that the event adds."""

    def finish(self) -> Reply:
        """Raises `RequestFailed` if the stream ended before the reply did."""


class ProviderApi(ABC):
    sdk: ModuleType
    client: type[Any]

    def __init__(self, endpoint: Endpoint, read_timeout: float) -> None:
        self.endpoint = endpoint
        self._read_timeout = read_timeout
        self._tls: ssl.SSLContext | None = None
        """This is cached, because reading the certificates takes longer than the rest of making a request."""

    @abstractmethod
    async def send(self, client: Any, **body: Any) -> Any: ...

    @abstractmethod
    def body(self, request: Request) -> Json: ...

    @abstractmethod
    def reply_builder(self, messages: Sequence[Message]) -> ReplyBuilder: ...

    @abstractmethod
    def reduce_request(self, body: Json, error_text: str) -> bool:
        """Remove from a rejected request what the error says this server lacks. Return whether it changed."""

    async def events(self, stream: Any) -> AsyncGenerator[Json, None]:
        async for event in stream:
            yield event.to_dict(warnings=False)

    async def attempt(self, request: Request, token: Callable[[str], None]) -> Reply:
        body = self.body(request._replace(messages=alternating(request.messages)))
        body = json.loads(fix_surrogates(json.dumps(body, ensure_ascii=False)))
        while True:
            try:
                return await self._read(body, self.reply_builder(request.messages), token)
            except RequestFailed as failure:
                if failure.kind not in (400, 422) or not self.reduce_request(body, failure.body):
                    raise

    async def _read(self, body: Json, builder: ReplyBuilder, token: Callable[[str], None]) -> Reply:
        async with aclosing(self._tokens(body, builder)) as tokens:
            async for text in tokens:
                token(fix_surrogates(text))
        with _any_shape():
            return builder.finish()

    async def _tokens(self, body: Json, builder: ReplyBuilder) -> AsyncGenerator[str, None]:
        sdk = self.sdk
        headers = ({} if self.endpoint.key else {"Authorization": sdk.Omit()}) | dict(self.endpoint.headers)
        received: Mapping[str, str] = {}
        try:
            with _any_shape():
                async with (
                    self._open() as client,
                    await self.send(client, **body, stream=True, extra_headers=headers) as stream,
                    aclosing(self.events(stream)) as events,
                ):
                    received = stream.response.headers
                    if received.get("content-type", "").startswith(("text/html", "application/json")):
                        page = await stream.response.aread()
                        raise RequestFailed(FailureKind.NO_STREAM, page.decode(errors="replace"))
                    async for event in events:
                        if text := builder.add(event):
                            yield text
        except (sdk.APIConnectionError, httpx2.RequestError) as error:
            raise _transport_failure(error, received) from None
        except sdk.APIError as error:
            if isinstance(error, sdk.APIStatusError) and error.status_code != 200:
                raise RequestFailed(error.status_code, error.body, error.response.headers) from None
            raise RequestFailed.in_stream(error.body) from None

    def _open(self) -> Any:
        """Each request gets a new client, because a connection that is kept idle may be dead when reused."""
        try:
            if self.endpoint.is_local and self.endpoint.base_url.startswith("http:"):
                self._tls = self._tls or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # It trusts nobody.
            self._tls = self._tls or httpx2.create_ssl_context()
            if self.endpoint.is_local:
                # No proxy can reach our loopback, and a client that is given a transport uses none.
                http = httpx2.AsyncClient(transport=httpx2.AsyncHTTPTransport(verify=self._tls))
            else:
                http = self.sdk.DefaultAsyncHttpxClient(verify=self._tls)
            return self.client(
                # Given no key, an SDK would look for credentials of its own, and send them to this server.
                api_key=self.endpoint.key or "none",
                base_url=self.endpoint.base_url,
                max_retries=0,
                timeout=httpx2.Timeout(self._read_timeout, connect=CONNECT_SECONDS),
                http_client=http,
            )
        except (ImportError, OSError, ValueError, httpx2.InvalidURL) as error:
            summary = RequestFailed(FailureKind.UNREACHABLE, str(error)).summary(self.endpoint)
            raise ModelError(f"{summary}: check --base-url, and the proxy and SSL_CERT variables") from None


@contextmanager
def _any_shape() -> Iterator[None]:
    """The SDKs do not validate events, so a server may send events of any shape."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise RequestFailed(FailureKind.GARBLED, f"{type(error).__name__}: {error}") from None


def _transport_failure(error: BaseException, headers: Mapping[str, str]) -> RequestFailed:
    """The SDKs say only "Connection error", and the reason is further down the chain."""
    chain = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
        chain.append(cause)
    unreachable = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)
    if any(isinstance(link, unreachable) for link in chain):
        reasons = (str(link) for link in reversed(chain) if isinstance(link, OSError | httpx2.ProxyError))
        reason = "connection refused" if isinstance(chain[-1], ConnectionRefusedError) else next(reasons, "")
        return RequestFailed(FailureKind.UNREACHABLE, reason)
    is_silent = any(isinstance(link, httpx2.TimeoutException) for link in chain)
    return RequestFailed(FailureKind.SILENT if is_silent else FailureKind.DROPPED, "", headers)
