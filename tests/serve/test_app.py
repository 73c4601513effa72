import pytest

from dusknet.errors import DusknetError

from servers import encoded, refusal


def test_bad_options_are_named(serve):
    client = serve()
    for query, message in {
        "/detect?treshold=0.5": "there is no option treshold; did you mean threshold?",
        "/detect?threshold=50": "threshold should be less than or equal to 1",
        "/detect?threshold=0": "threshold should be greater than or equal to 0.001",
        "/detect?threshold=nan": "threshold should be",
        "/detect?nms=0,4": "nms should be a valid number",
        "/detect?tile=perhaps": "tile should be a valid boolean",
        "/classify?top=0": "top should be greater",
    }.items():
        assert refusal(client.post(query, data=encoded()), 400).startswith(message)
    with pytest.raises(DusknetError, match="threshold should be"):
        serve(defaults={"threshold": 2})


def test_every_failure_is_json(serve, detector, monkeypatch, caplog):
    client = serve()
    refusal(client.get("/detect"), 405)
    refusal(client.post("/detect/"), 404)
    monkeypatch.setattr(detector, "detect_batch", lambda *_, **__: 1 / 0)
    assert "its log" in refusal(client.post("/detect", data=encoded()), 500)
    client.close()  # the server closes a connection after a 500
    assert client.get("/health").json() == {"status": "ok"}
    assert "ZeroDivisionError" in caplog.text
