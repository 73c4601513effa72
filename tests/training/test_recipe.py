"""What is chosen for a dataset."""

from pathlib import Path

import pytest
from PIL import Image

from dusknet import DusknetError, DusknetWarning, zoo
from dusknet.data.discovery import open_dataset
from dusknet.data.survey import Survey
from dusknet.formats.weights import read_weights
from dusknet.training.recipe import choose_recipe
from dusknet.training.support import check_trainable
from dusknet.training.transfer import fitting_arrays, source_of

from runs import BODY, CLASSIFIER
from sample_data import write
from support import SHARED, needs_shared, write_model


def recipe_for(data, **choices):
    recipe = choose_recipe(Survey(open_dataset(data), None, ["train"], 1), Path("run.cfg"), **choices)
    check_trainable(recipe.architecture)
    recipe.architecture.build()
    return recipe


def boxes_of(side, picture, classes=1):
    """A dataset of one picture, whose boxes have that share of its sides."""
    write("one/a.txt", "".join(f"{i % classes} 0.5 0.5 {side + i / 1000} {side}\n" for i in range(8)))
    Image.new("RGB", picture).save("one/a.png")
    return write("one.data", f"train=one\nclasses={classes}\n")


@pytest.mark.parametrize(
    ("side", "picture", "size"),
    [
        (0.5, (900, 900), (288, 288)),
        (0.5, (1600, 900), (384, 224)),
        (0.5, (100, 2000), (160, 512)),
        (0.043, (900, 900), (512, 512)),
        (0.01, (900, 900), (640, 640)),
        (0.01, (320, 320), (320, 320)),
    ],
    ids=["large boxes", "wide", "a strip", "small boxes", "tiny boxes", "tiny boxes in small pictures"],
)
def test_the_input_suits_the_pictures_and_the_boxes(data, pretrained, side, picture, size):
    assert recipe_for(boxes_of(side, picture)).architecture.size() == size


@pytest.mark.parametrize(("classes", "flip"), [(1, True), (2, False)])
def test_pictures_are_mirrored_only_where_that_cannot_change_a_class(data, pretrained, classes, flip):
    assert recipe_for(boxes_of(0.5, (64, 64), classes)).architecture.setting(None, "flip") == flip


def test_the_length_follows_the_classes_and_the_start(data, pretrained):
    def iterations(**choices):
        return recipe_for(data, size=(64, 64), **choices).architecture.setting(None, "max_batches")

    assert (iterations(), iterations(model="compact")) == (60 * 48 / 8, 4 * 60 * 48 / 8)
    write("set.data", "train=images/train\nclasses=20\n")
    assert iterations() == 90 * 48 / 8


def test_the_templates_own_recipe_gives_way(data, pretrained):
    chosen, weights, _ = recipe_for(data, epochs=3, size=(64, 32))
    assert (weights, chosen.setting(None, "pretrained")) == (pretrained.weights, "yolov4-tiny")
    assert (chosen.classes, chosen.size(), chosen.setting(None, "max_batches")) == (2, (64, 32), 3 * 48 / 8)
    assert not {"mosaic", "steps"} & chosen.net_section.options.keys()
    assert "max" not in chosen.sections[-1].options
    assert [chosen.setting(index, "stopbackward") for index in range(4)] == [0, 0, 1, 0]


@needs_shared
@pytest.mark.parametrize("cfg", ["cfg/yolov4-tiny.cfg", "models/yolo-fastest-1.1.cfg"])
def test_a_classifier_takes_a_detectors_backbone(data, monkeypatch, cfg):
    weights = SHARED / "models/yolo-fastest-1.1.weights"
    monkeypatch.setattr(zoo, "fetch", lambda name: zoo.Files(SHARED / cfg, weights))
    write("set.data", "train=images/train\nlabels=set.names\n")
    chosen = recipe_for(data).architecture
    assert (chosen.heads, chosen.classes, chosen.size()) == ({}, 2, (96, 96))
    if "fastest" in cfg:
        stored = read_weights(weights)
        fresh = {spec.name for spec in chosen.specs_at(None)} - fitting_arrays(chosen, stored, source_of(stored)).keys()
        assert {name.split(".")[1] for name in fresh} == {str(len(chosen.layers) - 2)}


def test_without_a_network_it_starts_from_scratch_and_says_so(data, monkeypatch):
    monkeypatch.setattr(zoo, "_download", lambda url, file: "no route")
    with pytest.warns(DusknetWarning, match=r"save it as .*yolov4-tiny\.cfg.*from scratch"):
        chosen, weights, _ = recipe_for(data)
    assert weights is None
    assert "stopbackward" not in chosen.text
    assert "pretrained" not in chosen.text
    with pytest.raises(DusknetError, match="cannot fetch"):
        recipe_for(data, model="yolov4-tiny")


def test_a_network_with_weights_for_each_cell_keeps_its_size(data):
    _, weights = write_model(".", f"{BODY} [connected] output=5 [softmax]", width=32, height=24, net="letter_box=1")
    chosen = recipe_for(write("set.data", "train=images/train\nlabels=set.names\n"), weights=weights).architecture
    assert (chosen.size(), chosen.classes, chosen.net.letter_box) == ((32, 24), 2, True)


def test_boxes_cannot_start_from_a_classifier(data):
    _, weights = write_model(".", f"{BODY} {CLASSIFIER}")
    with pytest.raises(DusknetError, match="needs a detector"):
        recipe_for(data, weights=weights)
