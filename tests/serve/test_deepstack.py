import numpy as np

from dusknet.serve.deepstack import predictions_of
from dusknet.vision.detections import Detections

from servers import encoded, refusal


def test_predictions_are_the_boxes_of_detect_in_pixels(serve, detector):
    client, found = serve(), detector.detect(encoded(), 0.2)
    for path in ("/v1/vision/detection", "/v1/vision/custom/finder"):
        form = {"api_key": "", "min_confidence": 0.2, "unknown": "ignored"}
        answer = client.post(path, data=form, files={"image": encoded()}).json()
        assert (answer["success"], answer["count"]) == (True, len(found))
        assert [each["label"] for each in answer["predictions"]] == found.labels
        boxes = [[each[key] for key in ("x_min", "y_min", "x_max", "y_max")] for each in answer["predictions"]]
        scores = [each["confidence"] for each in answer["predictions"]]
        assert np.abs(boxes - found.xyxy).max() <= 0.5
        assert np.allclose(scores, sorted(found.confidence, reverse=True), atol=1e-6)
    assert client.post("/v1/vision/detection?min_confidence=0", data=encoded()).json()["count"] >= len(found)
    assert client.post("/v1/vision/detection?min_confidence=1", data=encoded()).json()["predictions"] == []


def test_only_frigates_form_gets_at_most_twenty(serve):
    client = serve(defaults={"threshold": 0.1})
    frigate, *others = (
        client.post("/v1/vision/detection", data=form, files={"image": encoded()}).json()["predictions"]
        for form in ({"api_key": ""}, {}, {"api_key": "", "min_confidence": 0.1})
    )
    assert len(others[0]) == len(others[1]) > 20
    assert frigate == others[0][:20]


def test_custom_models_are_the_detectors(serve):
    client = serve()
    assert client.post("/v1/vision/custom/list").json() == {"success": True, "models": ["finder"]}
    assert "did you mean finder" in refusal(client.post("/v1/vision/custom/findr", data=encoded()), 404)


def test_only_a_coco_model_gets_cocos_spellings():
    for classes, label in ((80, "couch"), (3, "sofa")):
        found = Detections(np.full((1, 4), 0.5), np.ones(1), np.zeros(1, int), ["sofa"] * classes, (200, 100))
        box = {"x_min": 50, "y_min": 25, "x_max": 150, "y_max": 75}
        assert predictions_of(found)["predictions"] == [{"label": label, "confidence": 1, **box}]
