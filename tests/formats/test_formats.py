"""Files as people save them, and what is said about those that are wrong."""

import random
import struct
import warnings

import numpy as np
import pytest

import dusknet
from dusknet import DusknetError
from dusknet.formats.cfg import read_data
from dusknet.formats.names import read_names
from dusknet.nn import Network

from support import DETECTOR, Case, architecture, noise, write_cfg, write_detector, write_model

SAVED_AS = {
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "no last newline": lambda text: text.rstrip().encode(),
    "blank lines": lambda text: ("\n \n" + text.replace("\n", " \t\n\n")).encode(),
    "UTF-8 BOM": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "UTF-16 big-endian": lambda text: ("\ufeff" + text).encode("utf-16-be"),
}
TYPED_AS = {
    "upper case": lambda text: text.upper().encode(),
    "spaces": lambda text: text.replace("=", " =\t").replace(",", " , ").replace("[", "  [ ").encode(),
    "comments": lambda text: b"; caf\xe9\n" + text.encode().replace(b"\n", b"#\xff 12 [x] a=b\n"),
    "repeats": lambda text: text.replace("classes=2", "classes=2\nclasses=80").encode(),
    "spare comma": lambda text: text.replace("20,16", "20,16,").replace("size=3", "size=3.0").encode(),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("way", SAVED_AS | TYPED_AS)
def test_cfg_variants_mean_the_same(tmp_path, way):
    cfg = write_cfg(tmp_path, DETECTOR)
    clean = architecture(cfg)
    cfg.write_bytes((SAVED_AS | TYPED_AS)[way](cfg.read_text()))
    variant = type(clean)(cfg)
    got, expected = ([(type(part), vars(part)) for part in (each.net, *each.layers)] for each in (variant, clean))
    assert got == expected


@pytest.mark.parametrize("way", SAVED_AS)
def test_names_and_data_variants_mean_the_same(tmp_path, way):
    (tmp_path / "my sets #1").mkdir()
    (tmp_path / "my sets #1" / "ö.names").write_bytes(SAVED_AS[way]("traffic light\nçiçek\n猫\n"))
    data = tmp_path / "obj.data"
    data.write_bytes(SAVED_AS[way]('# mine\nclasses= 3 # three\nNames = "my sets #1\\ö.names"\n'))
    assert read_names(data, 3) == ["traffic light", "çiçek", "猫"]
    assert read_data(data)["classes"].text == "3"


def test_names_in_another_encoding(tmp_path):
    path = tmp_path / "a.names"
    path.write_bytes("dog\n汽车\n".encode("gbk"))
    with pytest.raises(DusknetError, match=r"a\.names:2: .*--encoding"):
        read_names(path, 2)
    assert read_names(path, 2, "gbk") == ["dog", "汽车"]


def test_names_must_be_as_many_as_the_classes(tmp_path):
    path = tmp_path / "a.names"
    path.write_text("a\n\nc\n\n")
    assert read_names(path, 2) == ["a", "c"]
    assert read_names(path, 3) == ["a", "1", "c"]
    with pytest.raises(DusknetError, match="2 names for a network of 80 classes"):
        read_names(path, 80)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("[conv] filters=255 [yolo] num=3 classes=2", r":9: .*classes=2 needs filters=21 .* not 255"),
        ("[conv] filters=85 [yolo] classes=2 " * 2, r":8: .*needs filters=7 .*; line 10 needs filters=7 too, not 85"),
        ("[conv] filters=7 [yolo] classes=2 mask=1", r":9: .*mask names anchor 1, but num=1"),
        ("[conv] filters=7 [yolo] classes=2 anchors=3", r":9: .*needs 2 anchor values, not 1"),
        ("[conv] activation=leeky", r":6: activation=leeky: .*did you mean leaky"),
        ("[convolutinal]", r":5: unknown section .*did you mean convolutional"),
        ("[lrn] alpha=0,001", r":6: .*decimals with a point"),
        ("[conv] filters=12x", r":6: .*not a number"),
        ("[conv] size=1.9", r":6: .*whole number"),
        ("[conv] stride=0", r":6: .*1 or more"),
        ("[conv] filters=4 groups=2", r":7: .*must divide the 3 input channels"),
        ("[conv] [route] layers=1", r":7: .*not an earlier layer"),
        ("[conv] [route] layers=-2", r":7: .*not an earlier layer"),
        ("[conv] [route] layers=0 groups=2 group_id=2", r":9: .*below 2"),
        ("[conv] [shortcut]", r":6: .*needs a line from="),
        ("[conv] [conv] filters=2 [sam] from=0", r":8: .*layer 0 gives 9x7x1 where 9x7x2 is needed"),
        ("[maxpool] size=2 padding=6", r":7: .*no real cell"),
        ("[conv_lstm] pad=1 bottleneck=1", r":7: bottleneck=1 is not supported"),
        ("[softmax] tree=missing.tree", r"missing.tree: cannot read"),
        ("[conv] filters", r":6: expected key=value"),
        ("", r":1: .*no layers"),
    ],
)
def test_errors_name_the_line_and_the_remedy(tmp_path, body, message):
    with pytest.raises(DusknetError, match=message):
        architecture(write_cfg(tmp_path, body)).build()


def test_a_size_that_routes_cannot_join_names_the_nearest_that_work(tmp_path):
    body = "[maxpool] stride=2 " * 5 + "[upsample] stride=16 [route] layers=-1,0 [conv]"
    described = architecture(write_cfg(tmp_path, body, 416, 416))
    with pytest.raises(DusknetError, match=r":17: \[route\] cannot join .* use 384x288 or 416x320$"):
        described.build((400, 300))


def test_an_unknown_key_is_a_warning_and_training_keys_never_block(tmp_path):
    cfg, weights = write_model(tmp_path, "[conv] [dropout] probability=lots", net="learning_rate=0,001 policy=odd")
    cfg.write_text(cfg.read_text().replace("[conv]", "[conv]\nfliters=4"))
    with pytest.warns(dusknet.DusknetWarning, match=r"net\.cfg:8: .*fliters; did you mean filters"):
        dusknet.load(cfg, weights)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-4], r"12,(\d+) bytes where the cfg needs 12,\d+\. .*too short"),
        (lambda data: data + data[-4:], "too long"),
        (lambda data: data[:-1], "cannot be whole weights"),
        (lambda data: b"", "0 bytes"),
        (lambda data: b"\n<!DOCTYPE html><html>", "web page"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (lambda data: data[:-4] + struct.pack("<f", np.nan), r"layers\.3\.weight holds NaN"),
    ],
)
def test_wrong_weights_are_named(tmp_path, damage, message):
    cfg, weights = write_detector(tmp_path)
    weights.write_bytes(damage(weights.read_bytes()))
    with pytest.raises(DusknetError, match=rf"net\.weights: .*{message}"):
        dusknet.load(cfg, weights)


def test_old_headers_are_read_and_saved_as_new_ones(tmp_path):
    for name in ("files/header_0_1", "files/header_transposed_connected"):
        case = Case(name)
        Network.load(case.cfg, case.weights).save(tmp_path / "new.weights")
        case.check(dusknet.load(case.cfg, tmp_path / "new.weights").forward(case.input, case.layers))


def test_dontload_layers_take_nothing_from_the_file(tmp_path):
    _, weights = write_model(tmp_path, "[conv] filters=3")
    network = Network.load(write_cfg(tmp_path, "[conv] filters=3 dontload=1 [conv] filters=3"), weights)
    assert (network.arrays()["layers.1.bias"] == np.fromfile(weights, "<f4", 3, offset=20)).all()


def test_cfg_and_names_are_found_beside_the_weights(tmp_path):
    _, weights = write_detector(tmp_path)
    assert dusknet.load(weights=weights).names == ["0", "1"]
    (tmp_path / "net.names").write_text("cat\ndog\n")
    for ending in ("_best", "_last", "_final", "_1000"):
        weights = weights.rename(tmp_path / f"net{ending}.weights")
        assert dusknet.load(weights).names == ["cat", "dog"]
    with pytest.raises(DusknetError, match="--cfg"):
        dusknet.load(weights.rename(tmp_path / "other.weights"))


@pytest.mark.parametrize("seed", range(4))
def test_a_mangled_cfg_gives_a_network_or_a_dusknet_error(tmp_path, seed):
    from test_random_networks import sections

    rng, outcomes = random.Random(seed), set()
    words = ["0", "-1", "1", "2", "3", "7", "-9", "1e9", "0.5", "", ",", "1,1", "nan", "x", "[net]", "\udcff"]
    for _ in range(250):
        body = "[conv] filters=4 " + " ".join(rng.sample(list(sections(rng, 1).values()), 2))
        lines = write_cfg(tmp_path, body).read_text().splitlines()
        for index in rng.sample(range(len(lines)), 2):
            key = lines[index].partition("=")[0]
            lines[index] = rng.choice([f"{key}={rng.choice(words)}"] * 5 + [rng.choice(lines), ""])
        (tmp_path / "net.cfg").write_bytes("\n".join(lines).encode(errors="surrogateescape"))
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                architecture(tmp_path / "net.cfg").build()
            outcomes.add("network")
        except DusknetError as error:
            assert "net.cfg" in str(error)
            outcomes.add("error")
    assert outcomes == {"network", "error"}


def test_softmax_spatial_and_coordconv(tmp_path):
    model, x = (
        dusknet.load(*write_model(tmp_path, "[softmax] spatial=1 [conv] filters=4 coordconv=1")),
        noise(1, 3, 7, 9),
    )
    shares, coordinates = model.forward(x, [0, 1])
    assert np.allclose(shares, np.exp(x) / np.exp(x).sum(1, keepdims=True))
    assert np.allclose(coordinates[0, :3, 0, 3], [-1 / 3, -1, np.hypot(1 / 3, 1)])
