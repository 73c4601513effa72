import random
import warnings

import pytest

from dusknet import DusknetError

from support import architecture, write_cfg


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("[conv] filters=255 [yolo] num=3 classes=2", r":9: .*classes=2 needs filters=21 .* not 255"),
        ("[conv] filters=85 [yolo] classes=2 " * 2, r":8: .*needs filters=7 .*; line 10 needs filters=7 too, not 85"),
        ("[conv] filters=7 [yolo] classes=2 mask=1", r":9: .*mask names anchor 1, but num=1"),
        ("[convolutinal]", r":5: unknown section .*did you mean convolutional"),
        ("[conv] [yolo", r":6: .*closing \]"),
        ("[conv] groups=9999999", r":6: .*at most"),
        ("[conv] [shortcut] from=0 weights_type=perchannel", r":8: .*did you mean per_channel"),
        ("[conv] filters=10 [Gaussian_yolo] classes=1 yolo_point=left_top", r":9: .*not supported"),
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
        ("[local] size=5 pad=1", r":7: .*needs size=3"),
        ("[maxpool] stride=2 maxpool_zero_nonmax=1", r":5: .*as large as the input"),
        ("[maxpool] maxpool_depth=1 out_channels=4", r":7: .*more than the input's 3"),
        ("[region] coords=5", r":6: .*coords=4"),
        ("[conv] filters=9999999999", r":6: .*below 2\*\*31"),
        ("[lrn] alpha=1e99", r":6: .*too large"),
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


@pytest.mark.parametrize("seed", range(4))
def test_a_mangled_cfg_gives_a_network_or_a_dusknet_error(tmp_path, seed):
    from engines.test_random_networks import sections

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


@pytest.mark.parametrize(
    ("side", "message"), [(32000, "^an input of .* choose a smaller size"), (16000, "nearer to the cfg's 9x7")]
)
def test_a_size_past_the_limits_is_blamed(tmp_path, side, message):
    with pytest.raises(DusknetError, match=message):
        architecture(write_cfg(tmp_path, "[conv] filters=8")).build((side, side))
