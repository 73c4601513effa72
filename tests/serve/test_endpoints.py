import pytest
from PIL import ExifTags, Image

import dusknet

from servers import NAMES, encoded, refusal
from support import write_detector


def test_a_body_and_a_form_get_the_boxes_of_detect(serve, detector):
    client, picture = serve(), encoded(kind="JPEG")
    objects = detector.detect(picture).to_json()
    assert objects
    as_curl_sends_it = {"Content-Type": "application/x-www-form-urlencoded"}
    answer = client.post("/detect", data=picture, headers=as_curl_sends_it).json()
    assert answer == {"frame_id": 1, "filename": "", "width": 80, "height": 60, "objects": objects}
    answer = client.post("/detect", files={"any name": ("../猫.jpg", picture)}).json()
    assert answer == {"frame_id": 1, "filename": "../猫.jpg", "width": 80, "height": 60, "objects": objects}


def test_options_come_from_the_form_the_query_or_the_server(serve, detector):
    client, picture = serve(defaults={"threshold": 0.3, "nms": 0.1}), encoded(size=(160, 120))
    cases = [
        ("", {}, {"threshold": 0.3, "nms": 0.1}),
        ("?threshold=0.2&nms=", {}, {"threshold": 0.2, "nms": 0.1}),
        ("?tile=true&nms=0.2", {"nms": "0"}, {"threshold": 0.3, "nms": 0, "tile": True}),
    ]
    answers = [
        client.post(f"/detect{q}", data=form, files={"image": picture}).json()["objects"] for q, form, _ in cases
    ]
    assert answers == [detector.detect(picture, **keywords).to_json() for *_, keywords in cases]
    assert len(set(map(len, answers))) == 3


def test_pictures_are_turned_upright_unless_asked_not_to(serve, detector):
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    client, picture = serve(), encoded(kind="JPEG", exif=exif)
    turned, plain = (client.post(f"/detect{q}", data=picture).json()["objects"] for q in ("", "?exif=false"))
    assert turned == detector.detect(picture).to_json() != plain == detector.detect(picture, exif=False).to_json()


def test_classify(serve, classifier):
    ((name, probability),) = classifier.classify(encoded(), top=1)
    answer = serve().post("/classify?top=1", files={"image": ("a.png", encoded())}).json()
    assert answer == {"filename": "a.png", "classes": [{"name": name, "confidence": pytest.approx(probability, 1e-5)}]}


def test_models_are_listed_and_chosen_by_name(serve, detector, tmp_path):
    client = serve({"first": detector, "second": dusknet.load(*write_detector(tmp_path), ["dont_show", "a\udcff"])})
    summary = {"name": "first", "task": "detect", "width": 64, "height": 48, "classes": NAMES}
    assert client.get("/models").json()["models"][0] == summary
    for query, names in (("", set(NAMES)), ("&model=second", {"a\udcff"})):
        objects = client.post(f"/detect?threshold=0.1{query}", data=encoded()).json()["objects"]
        assert {each["name"] for each in objects} == names
    assert "no model here can classify" in refusal(client.post("/classify", data=encoded()), 404)


def test_nothing_in_a_request_is_a_path_or_an_address(serve, detector, tmp_path):
    (path := tmp_path / "a.png").write_bytes(encoded())
    client, weights = serve(), detector.architecture.path.with_suffix(".weights")
    for text in (str(path), path.as_uri(), f"{client.url}/health"):
        assert "not a picture" in refusal(client.post("/detect", data=text), 400)
        assert "no picture" in refusal(client.post("/detect", files={"model": (None, "finder")}), 400)
        assert "no option image" in refusal(client.post("/detect", files={"image": (None, text)}), 400)
        assert "no picture" in refusal(client.post("/detect", files={"image": (text, b"")}), 400)
    for model in (weights, "codes", "sorter"):
        assert "there is no model" in refusal(client.post("/detect", params={"model": model}, data=encoded()), 404)
    assert "/health" not in client.get("/metrics").text


def test_classes_and_their_thresholds(serve, detector):
    thresholds, picture = {detector.names[1]: 0.3}, encoded()
    client = serve(defaults={"threshold": thresholds})
    for query, keywords in [
        ("", {"threshold": thresholds}),
        ("?threshold=0.2&classes=1", {"threshold": 0.2, "classes": [1]}),
        ("?agnostic_nms=true", {"threshold": thresholds, "agnostic_nms": True}),
    ]:
        answer = client.post(f"/detect{query}", data=picture).json()
        assert answer["objects"] == detector.detect(picture, **keywords).to_json()
    assert "no class unicorn" in refusal(client.post("/detect?classes=unicorn", data=picture), 400)
