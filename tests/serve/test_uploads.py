import random
import select

import pytest

from servers import answer_on, encoded, raw_post, refusal, until


def test_a_large_body_is_refused_by_its_length_or_as_it_arrives(serve):
    client = serve(megabytes=1)
    status, answer = answer_on(client.send_raw(raw_post(b"", length=10**6 + 1)))
    assert (status, "--max-megabytes" in answer["error"]) == (413, True)
    refusal(client.post("/detect", data=(bytes(10**5) for _ in range(30))), 413)
    refusal(client.post("/detect", files={"image": bytes(3 * 10**6)}), 413)
    assert client.post("/detect", data=iter([encoded()[:50], encoded()[50:]])).ok


def test_a_large_picture_is_refused_by_its_header(serve):
    client = serve(megapixels=1)
    assert "1001x1000" in refusal(client.post("/detect", data=b"P6 1001 1000 255 "), 413)
    refusal(client.post("/detect", data=b"P6 50000 50000 255 "), 413)
    assert client.post("/detect", files={"image": encoded(kind="BMP", size=(1000, 1000))}).ok


def test_clients_that_stall_keep_nobody_out_and_time_out(serve):
    client = serve(queue=1, timeout=1)
    stalled = [client.send_raw(raw_post(b"start", length=30 * 10**6)) for _ in range(20)]
    assert client.post("/detect", data=encoded()).ok
    assert {answer_on(each)[0] for each in stalled} == {408}


def test_bodies_share_a_bounded_memory(serve):
    client = serve(megabytes=1)
    stalled = [client.send_raw(raw_post(bytes(10**6 - 1), length=10**6)) for _ in range(9)]
    (refused, *_), _, _ = select.select(stalled, [], [], 30)
    assert answer_on(refused)[0] == 503
    assert client.get("/health").ok
    for each in stalled:
        each.close()
    until(lambda: client.post("/detect", data=encoded()).ok)


@pytest.mark.filterwarnings("ignore:::PIL.TiffImagePlugin")
def test_damaged_pictures_and_forms_are_read_or_refused(serve):
    client, rng, statuses = serve(megapixels=1), random.Random(0), set()
    assert "Too many files" in refusal(client.post("/detect", files={"a": encoded(), "b": encoded()}), 400)
    heading = b'--x\r\nContent-Disposition: form-data; name="image"; filename="a"\r\n\r\n'
    forms = [heading + encoded(kind=kind, size=(9, 7)) + b"\r\n--x--\r\n" for kind in ("PNG", "JPEG", "GIF", "TIFF")]
    for _ in range(300):
        body = bytearray(rng.choice(forms))
        start = rng.randrange(rng.choice([len(heading), len(body)]))
        body[start : start + rng.choice([0, 1, 4, 1000])] = rng.randbytes(rng.choice([0, 1, 4]))
        kind = "multipart/form-data" + rng.choice(["; boundary=x"] * 9 + ["", "; boundary=", "; boundary=" + "x" * 999])
        statuses.add(client.post("/detect", data=bytes(body), headers={"Content-Type": kind}).status_code)
    assert {200, 400} <= statuses <= {200, 400, 413}
