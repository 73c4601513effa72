import pytest

import dusknet
from dusknet import DusknetError
from dusknet.layers.architecture import Architecture

from support import write_cfg, write_model


def test_an_unknown_key_is_a_warning_and_training_keys_never_block(tmp_path):
    cfg, weights = write_model(tmp_path, "[conv] [dropout] probability=lots", net="learning_rate=0,001 policy=odd")
    cfg.write_text(cfg.read_text().replace("[conv]", "[conv]\nfliters=4"))
    with pytest.warns(dusknet.DusknetWarning, match=r"net\.cfg:8: .*fliters; did you mean filters"):
        dusknet.load(cfg, weights)


@pytest.mark.parametrize(
    ("section", "line", "value", "warning"),
    [
        ("conv", "activation=leeky", "relu", "did you mean leaky.*relu is used"),
        ("conv", "activation=SiLU", "swish", "write swish"),
        ("conv", "filters=12x", "12", "'12x' is read as 12"),
        ("conv", "filters=12 // was 16", "12", "is read as 12"),
        ("conv", "filters=1 024", "1024", "is read as 1024"),
        ("conv", "size=1.9", "1", "whole number"),
        ("conv", "batch_normalize=true", "False", "is read as 0"),
        ("conv", "groups=0", "1", "the default is used"),
        ("conv", "stride_x=-1", "1", "the default is used"),
        ("lrn", "alpha=0,001", "0.0", "decimals with a point"),
        ("lrn", "alpha=.5f", "0.5", "is read as 0.5"),
        ("yolo", "nms_kind=greedy_nms", "default", "did you mean greedynms.*the default is used"),
        ("yolo", "anchors=1,2 3,4", "(1.0, 2.0, 3.0, 4.0)", "write commas"),
        ("Gaussian_yolo", "yolo_point=centre", "center", "the default is used"),
    ],
)
def test_a_faulty_value_is_read_as_in_darknet_with_a_warning(tmp_path, section, line, value, warning):
    cfg = write_cfg(tmp_path, f"[{section}] LINE")
    cfg.write_text(cfg.read_text().replace("LINE", line))
    with pytest.warns(dusknet.DusknetWarning, match=rf"net\.cfg:6: .*{warning}") as caught:
        (layer,) = Architecture(cfg).layers
    assert (str(getattr(layer, line.partition("=")[0])), len(caught)) == (value, 1)


def test_anchors_that_are_not_given_are_darknets_default(tmp_path):
    with pytest.warns(dusknet.DusknetWarning, match="num=2 needs 4 anchor values, not 3"):
        (head,) = Architecture(write_cfg(tmp_path, "[yolo] num=2 anchors=3,4,5")).layers
    assert head.anchor_sizes(head.anchors).tolist() == [[3, 4], [5, 0.5]]


def test_a_decimal_comma_is_refused_in_training(tmp_path):
    described = Architecture(write_cfg(tmp_path, "[conv]", net="learning_rate=0,001"))
    with pytest.raises(DusknetError, match="decimals with a point"):
        described.setting(None, "learning_rate")
