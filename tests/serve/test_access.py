import logging

import pytest

from dusknet.errors import DusknetError
from dusknet.serve.access import read_key, resolve

from servers import KEY, answer_on, encoded, raw_post, refusal


def test_addresses():
    for text, address in {"80": ("127.0.0.1", 80), "localhost:0": ("127.0.0.1", 0), "[::1]:1": ("::1", 1)}.items():
        assert resolve(text, has_key=False) == address
    for text in ("", "65536", ":80", "http://localhost:80", "localhost", "[1:2]:80", "٨٠"):
        with pytest.raises(DusknetError, match="no address to serve on"):
            resolve(text, has_key=True)


@pytest.mark.parametrize("host", ["0.0.0.0", "[::]", "192.0.2.1"])
def test_any_other_address_needs_a_key(host):
    assert resolve(f"{host}:80", has_key=True) == (host.strip("[]"), 80)
    with pytest.raises(DusknetError, match="needs a key"):
        resolve(f"{host}:80", has_key=False)


def test_a_key_file_as_editors_and_shells_save_it(tmp_path):
    path = tmp_path / "key"
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        path.write_bytes(f" {KEY}\r\n\r\n".encode(encoding))
        assert read_key(path) == KEY
    for text in ("", "hunter2", f"{KEY}\n{KEY}", f"key = {KEY}", f"{KEY}é"):
        path.write_text(text, "utf-8")
        with pytest.raises(DusknetError, match="16 or more") as error:
            read_key(path)
        assert KEY not in str(error.value) and "hunter2" not in str(error.value)


def test_without_a_key_only_local_names_and_pages_are_answered(serve):
    client = serve()
    for host in ("localhost", "LOCALHOST:1", "127.0.0.1:80", "[::1]:80"):
        assert client.get("/models", headers={"Host": host, "Origin": f"http://{host}"}).ok
    for host in ("other.example", "localhost.other.example", "127.0.0.1.other.example", "localhost:1@other.example"):
        for path in ("/", "/health", "/models"):
            assert "only to localhost" in refusal(client.get(path, headers={"Host": host}), 403)
    for origin in ("http://other.example", "null"):
        refusal(client.post("/detect", data=encoded(), headers={"Origin": origin}), 403)


def test_a_key_comes_in_a_header_or_a_form_and_is_never_logged(serve, caplog, capfd):
    client, files = serve(key=KEY), {"image": encoded()}
    caplog.set_level(logging.DEBUG, "uvicorn")
    assert client.post("/detect", data=encoded(), headers={"Authorization": f"bearer {KEY}", "Host": "a.example"}).ok
    assert client.post("/v1/vision/detection", files=files, data={"api_key": KEY}).ok
    assert client.post("/detect", files=files, data={"api_key": KEY}).ok
    for wrong in ("", KEY[:-1], KEY + "é"):
        refusal(client.post("/v1/vision/detection", files=files, data={"api_key": wrong}), 401)
        refusal(client.post("/detect", files=files, headers={"Authorization": f"Bearer {wrong}"}), 401)
    assert KEY not in refusal(client.post(f"/detect?api_key={KEY}", files=files), 401)
    assert answer_on(client.send_raw(raw_post(b"", length=1000)))[0] == 401  # before the body
    logged = [record.getMessage() for record in caplog.records if not record.name.startswith("urllib3")]
    assert KEY not in str([logged, capfd.readouterr()])
