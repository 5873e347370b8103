"""A keep-alive connection to the loopback server holds a thread only while it is in use."""

import threading
import time
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import chaos

SUMS = chaos.Scenario(chaos.mocks.Calculator, "6 * 7", goal=lambda _, answer: answer == 200)


def list_tools(connection, url):
    connection.request("GET", f"{urlsplit(url).path}/tools")
    with connection.getresponse() as response:
        response.read()
        return response.status


def threads_left(before, most):
    for _ in range(500):
        if len(left := set(threading.enumerate()) - before) <= most:
            break
        time.sleep(0.01)
    return len(left)


def test_idle_connections_share_one_thread_and_can_be_used_again():
    kept = []

    def agent(env):
        kept.append(stack.enter_context(closing(HTTPConnection(urlsplit(env.http_url).netloc))))
        return list_tools(kept[-1], env.http_url)

    with ExitStack() as stack:
        chaos.run(agent, SUMS)
        before = set(threading.enumerate())
        chaos.run(agent, SUMS, trials=20)
        assert threads_left(before, 1) <= 1
        sockets = [each.sock for each in kept]
        again = chaos.run(lambda env: max(list_tools(each, env.http_url) for each in kept), SUMS)
        assert (again.trials[0].answer, [each.sock for each in kept]) == (200, sockets)
    assert threads_left(before, 0) == 0


def test_closed_addresses_leave_no_thread_and_no_connection():
    before = set(threading.enumerate())
    with chaos.addresses() as addresses:
        addresses.offer(SUMS)
        connection = HTTPConnection(urlsplit(addresses.http_url).netloc, timeout=10)
        assert list_tools(connection, addresses.http_url) == 200

    with closing(connection):
        assert connection.sock.recv(1) == b""
    assert threads_left(before, 0) == 0
