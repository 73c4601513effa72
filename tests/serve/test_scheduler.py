import threading

import numpy as np
import pytest

import dusknet
from dusknet.engines.native.codegen import jit

from servers import answer_on, encoded, raw_post, refusal, until
from support import write_detector, write_model


def send_in_order(client, pictures):
    connections = []
    for picture in pictures:
        connections.append(client.send_raw(raw_post(picture)))
        until(lambda: client.scheduler.pending == len(connections))
    return connections


def test_a_full_queue_refuses_at_once_and_the_rest_get_their_own_boxes(serve, detector, gate):
    client, pictures = serve(queue=3), [encoded(seed) for seed in range(5)]
    expected = [detector.detect(picture).to_json() for picture in pictures]
    gate.close()
    connections = send_in_order(client, pictures)
    assert "overloaded" in refusal(response := client.post("/detect", data=pictures[0]), 503)
    assert response.headers["Retry-After"] == "1"
    assert answer_on(client.send_raw(raw_post(b"", length=1000)))[0] == 503  # before the body
    assert client.get("/health").ok
    gate.set()
    assert [answer_on(each)[1]["objects"] for each in connections] == expected
    assert client.post("/detect", data=pictures[0]).ok
    is_lone = [name.startswith("dusknet-lone") for name in gate.threads]
    assert (sum(is_lone[:5]), is_lone[5]) == (1, True)  # the first of the five, and the one after them


def test_the_picture_of_a_client_that_hung_up_is_skipped(serve, gate):
    client = serve()
    gate.close()
    *running, queued = send_in_order(client, [encoded()] * 4)
    queued.close()
    until(lambda: len(client.server.server_state.connections) == len(running))
    assert client.get("/health").ok  # by now the event loop has passed on the news
    gate.set()
    until(lambda: not client.scheduler.pending)
    assert len(gate.threads) == len(running)
    assert 'status="499"} 1' in client.get("/metrics").text


def test_the_torch_engine_takes_batches_of_pictures_with_equal_options(serve, tmp_path, device):
    model = dusknet.load(*write_detector(tmp_path), engine="torch", device=device, threads=1)
    client, sizes, go, detect_batch = serve({"net": model}), [], threading.Event(), model.detect_batch
    pictures, thresholds = [encoded(seed, size=(80 + seed, 60)) for seed in range(12)], [0.25] * 10 + [0.3] * 2
    expected = list(map(model.detect, pictures, thresholds))

    def gated(batch, **keywords):
        sizes.append(len(batch))
        assert go.wait(30)
        return detect_batch(batch, **keywords)

    model.detect_batch = gated
    connections = [client.send_raw(raw_post(pictures[0]))]
    until(lambda: sizes)
    connections += [
        client.send_raw(raw_post(p, f"/detect?threshold={t}")) for p, t in zip(pictures, thresholds, strict=True)
    ]
    until(lambda: len(client.scheduler._waiting) == len(pictures))
    go.set()
    for connection, found in zip(connections, [expected[0], *expected], strict=True):
        scores = [each["confidence"] for each in answer_on(connection)[1]["objects"]]
        assert np.allclose(scores, found.confidence, atol=1e-5)
    assert sorted(sizes) == [1, 2, 2, 8]


def test_the_torch_engine_classifies(serve, classifier, device):
    model = dusknet.load(classifier.architecture.path.with_suffix(".weights"), engine="torch", device=device)
    classes = serve({"net": model}).post("/classify", data=encoded()).json()["classes"]
    assert np.allclose([each["confidence"] for each in classes], [p for _, p in classifier.classify(encoded())])


def test_no_request_waits_for_the_compiler(serve, tmp_path, monkeypatch):
    client = serve({"net": dusknet.load(*write_detector(tmp_path), size=(32, 32))})
    monkeypatch.setattr(jit, "_linker", None)
    for kind in ("JPEG", "PNG", "BMP", "GIF"):
        assert client.post("/detect?tile=true", data=encoded(kind=kind)).ok


def test_a_recurrent_network_is_refused(serve, tmp_path):
    model = dusknet.load(*write_model(tmp_path, "[crnn] hidden=2 output=2 pad=1 [avgpool] [softmax]"))
    with pytest.raises(dusknet.DusknetError, match="mix up"):
        serve({"net": model})
