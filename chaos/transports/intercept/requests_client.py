"""Takes a trial's requests past the `responses` mock, and down to urllib3 where they are caught."""

import inspect
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from chaos.transports.http import HttpRequest, HttpResponse, header_dict
from chaos.transports.intercept.patching import ClientPatches, defined_in
from chaos.transports.intercept.rules import find
from chaos.transports.intercept.stand_in_socket import injected_exceptions
from chaos.transports.intercept.urllib3_client import mocked_sender
from chaos.transports.sending import Chunks, raw_response, reaching, reading


def patch(sessions: Any, patches: ClientPatches) -> None:
    patches.keep_on_top(sessions.HTTPAdapter, "send", _adapter_send, (sessions.Session, "send"))


def _adapter_send(below: Any) -> Any:
    mocked = defined_in(below) == "responses"

    def send(adapter: Any, request: Any, *args: Any, **options: Any) -> Any:
        __tracebackhide__ = True  # With --showlocals, pytest would print the headers.
        if not (
            mocked
            and find(request.method, request.url, header_dict(request.headers.items()), lambda: 1)
        ):
            with _unwrapping():
                return below(adapter, request, *args, **options)
        real_send = inspect.unwrap(sys.modules["responses"]._real_send)
        token = mocked_sender.set(partial(_send, below, adapter, request, options))
        try:
            with _unwrapping():
                return real_send(adapter, request, *args, **options)
        finally:
            mocked_sender.reset(token)

    return send


@contextmanager
def _unwrapping() -> Iterator[None]:
    """Raise a fault's `raises=` as it is. requests makes a `ConnectionError` of any `OSError`."""
    __tracebackhide__ = True
    thrown: list[BaseException] = []
    token = injected_exceptions.set(thrown)
    try:
        yield
    except Exception as error:
        cause: BaseException | None = error
        while thrown and cause is not None and cause is not thrown[-1]:
            cause = cause.__context__
        if thrown and cause not in (None, error):
            raise thrown.pop() from None
        raise
    finally:
        injected_exceptions.reset(token)


def _send(
    mock: Any, adapter: Any, original: Any, options: Any, url: str, http: HttpRequest
) -> HttpResponse:
    __tracebackhide__ = True
    request = original.copy()
    request.url, request.body = url, http.body or None
    request.prepare_headers(http.headers)
    errors = (sys.modules["requests"].RequestException,)
    with reaching(url, errors):
        sent = mock(adapter, request, **{**options, "stream": True})
    chunks = Chunks(reading(url, errors, sent.iter_content(None)), sent.close)
    return raw_response(sent.status_code, sent.raw.headers.items(), chunks, decompressed=True)
