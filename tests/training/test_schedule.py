"""Learning rates, against those recorded from the C program."""

import json

import pytest

from dusknet import DusknetError
from dusknet.training.schedule import Schedule

from support import REFERENCE, architecture, assert_close, write_cfg

SCHEDULES = json.loads((REFERENCE / "schedules.json").read_text())


@pytest.mark.parametrize("name", SCHEDULES)
def test_learning_rates(name, tmp_path):
    (tmp_path / "net.cfg").write_text(SCHEDULES[name]["cfg"])
    if name == "unknown_name":
        with pytest.warns(UserWarning, match="did you mean sigmoid"):
            schedule = Schedule(architecture(tmp_path / "net.cfg"))
    else:
        schedule = Schedule(architecture(tmp_path / "net.cfg"))
    assert_close([schedule(iteration) for iteration in SCHEDULES[name]["iteration"]], SCHEDULES[name]["rate"], 1e-5)


def test_steps_need_scales(tmp_path):
    with pytest.raises(DusknetError, match=r"net\.cfg:6: .*one of scales for each"):
        Schedule(architecture(write_cfg(tmp_path, "[conv]", net="max_batches=9 policy=steps steps=1,2 scales=.1")))
