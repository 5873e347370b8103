"""One way to call each HTTP client that is intercepted, and a real server to compare with."""

import asyncio
import http.client
import importlib
import json
import select
import ssl
import threading
import urllib.request
from contextlib import closing, contextmanager, suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

JSON = {"Content-Type": "application/json"}
PLAIN = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # Trusts nobody, and is quick to make.


def tls(ca):
    return ssl.create_default_context(cafile=ca) if ca else PLAIN


# Each client posts `body`, and gives `take` each chunk until that returns True.


def with_httpx(name, url, body, take, timeout, ca, proxy, headers):
    httpx = importlib.import_module(name)
    with (
        httpx.Client(verify=tls(ca), timeout=timeout, proxy=proxy) as client,
        client.stream("POST", url, content=body, headers=headers) as response,
    ):
        any(map(take, response.iter_bytes()))
        return response.status_code


async def with_async_httpx(name, url, body, take, timeout, ca, proxy, headers):
    httpx = importlib.import_module(name)
    async with (
        httpx.AsyncClient(verify=tls(ca), timeout=timeout, proxy=proxy) as client,
        client.stream("POST", url, content=body, headers=headers) as response,
    ):
        async for chunk in response.aiter_bytes():
            if take(chunk):
                break
        return response.status_code


async def with_aiohttp(url, body, take, timeout, ca, proxy, headers):
    import aiohttp

    async with (
        aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(sock_read=timeout)) as session,
        session.post(url, data=body, headers=headers, ssl=tls(ca), proxy=proxy) as response,
    ):
        async for chunk in response.content.iter_any():
            if take(chunk):
                break
        return response.status


def with_requests(url, body, take, timeout, ca, proxy, headers):
    import requests

    options = {"timeout": timeout, "verify": ca or True, "proxies": proxy and {"http": proxy}}
    with requests.post(url, body, headers=headers, stream=True, **options) as response:
        any(map(take, response.iter_content(None)))
        return response.status_code


def with_urllib3(url, body, take, timeout, ca, proxy, headers):
    import urllib3

    manager = partial(urllib3.ProxyManager, proxy) if proxy else urllib3.PoolManager
    with manager(ssl_context=tls(ca), timeout=timeout, retries=False) as pools:
        sent = pools.request("POST", url, body=body, headers=headers, preload_content=False)
        with closing(sent):
            any(map(take, sent.stream()))
        return sent.status


def with_botocore(url, body, take, timeout, ca, proxy, headers):
    from botocore.awsrequest import AWSRequest
    from botocore.httpsession import URLLib3Session

    request = AWSRequest("POST", url, headers, body, stream_output=True).prepare()
    session = URLLib3Session(ca or True, proxy and {"http": proxy}, timeout)
    with closing(session), closing((response := session.send(request)).raw):
        any(map(take, response.raw.stream()))
        return response.status_code


def with_urllib(url, body, take, timeout, ca, proxy, headers):
    opener = urllib.request.build_opener(
        urllib.request.HTTPSHandler(context=tls(ca)),
        urllib.request.ProxyHandler(proxy and {"http": proxy}),
    )
    try:
        response = opener.open(urllib.request.Request(url, body, headers), timeout=timeout)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        any(map(take, iter(response.read1, b"")))
        if response.length:
            raise http.client.IncompleteRead(b"")
        return response.status


CLIENTS = {
    "httpx": partial(with_httpx, "httpx"),
    "httpx2": partial(with_httpx, "httpx2"),
    "async httpx": partial(with_async_httpx, "httpx"),
    "async httpx2": partial(with_async_httpx, "httpx2"),
    "aiohttp": with_aiohttp,
    "requests": with_requests,
    "urllib3": with_urllib3,
    "botocore": with_botocore,
    "urllib": with_urllib,
}


def post(client, url, data, *, take=None, timeout=5, ca=None, proxy=None, headers=()):
    """Return the status and the body, or the class of the exception and the body so far."""
    chunks = []

    def keep(chunk):
        chunks.append(chunk)
        return take and take(chunk)

    body = data if isinstance(data, bytes) else json.dumps(data).encode()
    try:
        status = CLIENTS[client](url, body, keep, timeout, ca, proxy, JSON | dict(headers))
        status = asyncio.run(status) if asyncio.iscoroutine(status) else status
    except Exception as error:
        status = type(error)
    return status, b"".join(chunks)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append(
            {"path": self.path, "headers": self.headers, "body": self.body, "peer": self.client_address}
        )  # fmt: skip
        with suppress(OSError):
            self.server.answer(self)

    do_GET = do_PUT = do_POST

    def reply(self, data, status=200):
        body = json.dumps(data).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def begin_stream(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()

    def chunk(self, data):
        self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))

    def drop(self):
        self.close_connection = True

    def stall(self):
        """Say nothing until the other end hangs up."""
        if select.select([self.connection], [], [], 10)[0]:
            self.server.hung_up.set()
        self.drop()

    def log_message(self, *args):
        pass


@contextmanager
def serving(answer, context=None):
    """Yield a loopback server, with its `url` and the requests that it has `seen`."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.answer, server.seen, server.hung_up = answer, [], threading.Event()
    server.handle_error = lambda *args: None
    if context:
        server.socket = context.wrap_socket(server.socket, server_side=True)
    server.url = f"http{'s' if context else ''}://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
    with server:
        try:
            yield server
        finally:
            server.shutdown()
