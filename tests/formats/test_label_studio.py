"""Label Studio's JSON."""

from pathlib import Path

import pytest

from dusknet.formats.label_studio import parse_label_studio


def annotation(value, **flags):
    return {"result": [{"original_width": 200, "original_height": 100, "value": value}], **flags}


def parsed(*annotations):
    return parse_label_studio([{"data": {"photo": "s3://a/b.png"}, "annotations": annotations}], Path()).annotations


@pytest.mark.parametrize(
    ("value", "edges"),
    [
        ({"x": 50, "y": 10, "width": 20, "height": 10, "rotation": 90, "rectanglelabels": ["a"]}, (90, 10, 100, 50)),
        ({"points": [[10, 10], [50, 20], [20, 90]], "polygonlabels": ["a"]}, (20, 10, 100, 90)),
    ],
)
def test_each_region_becomes_its_box(value, edges):
    assert parsed(annotation(value))[0].boxes[0][1:5] == pytest.approx(edges)


def test_one_annotation_of_a_task_counts():
    def named(name, **flags):
        return annotation({"x": 1, "y": 1, "width": 1, "height": 1, "labels": [name]}, **flags)

    assert parsed() == parsed(named("a", was_cancelled=True)) == []
    assert [box.name for box in parsed(named("a"), named("b"))[0].boxes] == ["b"]
    assert [box.name for box in parsed(named("a", ground_truth=True), named("b"))[0].boxes] == ["a"]
