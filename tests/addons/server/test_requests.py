"""Unusual requests and connections."""

import asyncio
import gc
import socket
from contextlib import suppress

import aiohttp
import pytest
from aiohttp import web
from mitmproxy import http
from mitmproxy.connection import Server

from tests.support.processes import free_port
from tests.support.servers import sidecar
from tests.support.wire_engine import CHAT, Client, answer, chat, chunk, reply
from tracetap_addons.server.listener import ProxyServer
from tracetap_capture.settings import Settings


@pytest.fixture
def bystander():
    """Another server of the test's own, which nothing may reach."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"127.0.0.1:{listener.getsockname()[1]}"
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_an_absolute_url_and_a_foreign_host_still_lead_to_the_upstream(engine, client, bystander):
    call = engine.expect()
    got = client.ask(
        call, path=f"http://{bystander}{CHAT}", headers={"x-trace-id": call.trace_id, "Host": bystander}
    )
    assert got.read() == answer()
    assert call.line == f"POST {CHAT} HTTP/1.1"
    assert call.headers.get_all("Host") == [engine.url.removeprefix("http://")]


def test_connect_is_refused(engine, client, bystander):
    assert client.ask(engine.expect(), path=bystander, method="CONNECT").status == 400


def test_an_upgrade_opens_no_raw_tunnel(engine, client):
    call = engine.expect(b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: anything\r\n\r\nraw bytes")
    client.begin(call, path="/", method="GET")
    assert b"raw bytes" not in client.read_to_close()


def test_an_endless_head_is_refused(client):
    with suppress(ConnectionError):
        client.send(b"GET / HTTP/1.1\r\nLong: " + b"a" * (2**17 - 21))
    assert client.read_to_close().startswith(b"HTTP/1.1 431 ")


def test_a_request_with_trailers_is_served(engine, client):
    call = engine.expect()
    head = f"POST {CHAT} HTTP/1.1\r\nx-trace-id: {call.trace_id}\r\n"
    head += "Connection: close\r\nTransfer-Encoding: chunked"
    client.send(b"%b\r\n\r\n%b0\r\nChecksum: 1\r\n\r\n" % (head.encode(), chunk(chat())))
    assert client.read_to_close().endswith(answer())
    assert call.body == chat()


def test_pipelined_requests_are_answered_in_order(engine, client):
    for word, connection in [(b"first", "keep-alive"), (b"second", "close")]:
        call = engine.expect(reply(word))
        client.send(
            f"GET / HTTP/1.1\r\nx-trace-id: {call.trace_id}\r\nConnection: {connection}\r\n\r\n".encode()
        )
    answers = client.read_to_close()
    assert b"firstHTTP/1.1 200" in answers
    assert answers.endswith(b"second")


def test_a_long_lived_client_leaves_no_flows_or_connections_behind(engine):
    def alive(kind):
        return sum(
            isinstance(thing, kind) for thing in gc.get_objects() if type(thing) in (http.HTTPFlow, Server)
        )

    def ask_often(url):
        closes = reply(b"{}", headers="Connection: close\r\n")
        with Client(url) as client:
            before = alive(Server)
            for script in [closes, lambda visit: visit.hang_up(), reply(b"{}")] * 30:
                client.ask(engine.expect(script)).read()
            assert alive(http.HTTPFlow) <= 1, "flows wait for the collector"
            gc.collect()
            return alive(Server) - before

    class KeepAlive:
        def responseheaders(self, flow):
            flow.response.headers.pop("connection", None)

    async def serve():
        settings = Settings(upstream=engine.url, listen=f"127.0.0.1:{free_port()}")
        async with await ProxyServer(lambda: settings, [KeepAlive()]).listen():
            return await asyncio.to_thread(ask_often, f"http://{settings.listen}")

    gc.collect()
    gc.disable()
    try:
        assert asyncio.run(serve()) < 10
    finally:
        gc.enable()


def test_a_websocket_passes(tmp_path):
    async def echo(request):
        await (peer := web.WebSocketResponse()).prepare(request)
        async for message in peer:
            await peer.send_str(message.data.upper())
        return peer

    async def talk(url):
        app = web.Application()
        app.router.add_get("/v1/realtime", echo)
        await (runner := web.AppRunner(app)).setup()
        await web.TCPSite(runner, "127.0.0.1", port).start()
        async with aiohttp.ClientSession() as session, session.ws_connect(f"{url}/v1/realtime") as peer:
            heard = []
            for word in ("one", "two"):
                await peer.send_str(word)
                heard.append(await peer.receive_str())
        await runner.cleanup()
        return heard

    with sidecar(tmp_path, f"http://127.0.0.1:{(port := free_port())}") as proxy:
        assert asyncio.run(talk(proxy.url)) == ["ONE", "TWO"]
        assert "bug" not in proxy.log.read_text()
