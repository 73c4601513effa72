import signal
from contextlib import suppress

import pytest

from dusknet.errors import DusknetError
from dusknet.serve.server import Server

from servers import answer_on, encoded, raw_post, until


def is_dropped(connection):
    with suppress(ConnectionError):
        return connection.recv(1) == b""
    return True


def test_clients_that_are_slow_to_send_headers_are_dropped_but_slow_work_is_not(serve, gate):
    client = serve(timeout=1)
    gate.close()
    working = client.send_raw(raw_post(encoded()))
    second_request = client.send_raw(b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n")
    assert answer_on(second_request)[0] == 200
    second_request.sendall(b"GET /hea")
    assert all(map(is_dropped, [second_request, client.send_raw(b""), client.send_raw(b"POST /detect HTTP/1.1\r\nHo")]))
    gate.set()
    assert answer_on(working)[0] == 200


def test_a_client_that_never_reads_is_dropped(serve):
    client = serve(timeout=1)
    client.send_raw(b"GET /openapi.json HTTP/1.1\r\nHost: localhost\r\n\r\n" * 2000)
    until(lambda: client.server.server_state.total_requests)
    until(lambda: not client.server.server_state.connections)


def test_endless_headers_are_cut_off(serve):
    connection = serve(timeout=100).send_raw(b"GET /health HTTP/1.1\r\nHost: localhost\r\nLong: ")
    with suppress(ConnectionError):
        connection.sendall(b"a" * 10**6)
    assert is_dropped(connection)


def test_stopping_finishes_what_was_accepted(serve, detector, gate):
    client, request = serve(), raw_post(encoded())
    expected = detector.detect(encoded()).to_json()
    gate.close()
    idle, uploading = client.send_raw(b""), client.send_raw(request[:-10])
    queued = [client.send_raw(request) for _ in range(6)]
    until(lambda: client.scheduler.pending == len(queued))
    client.server.handle_exit(signal.SIGTERM, None)
    assert is_dropped(idle)
    uploading.sendall(request[-10:])
    gate.set()
    assert all(answer_on(each)[1]["objects"] == expected for each in (*queued, uploading))


def test_a_port_in_use(serve):
    port = int(serve().url.rpartition(":")[2])
    with pytest.raises(DusknetError, match=f"127.0.0.1:{port}: cannot serve on it"):
        Server(None, "127.0.0.1", port, 1)
