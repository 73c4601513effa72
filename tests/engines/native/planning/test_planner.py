"""Which layers get kernels of their own."""

import dusknet
from dusknet.engines.native.kernels.elementwise import Elementwise
from dusknet.engines.native.schedule.plan import NumpyStep

from support import write_model


def steps_of(model):
    return model.runner.compiled(model.architecture.choose(None))[0].program.plan.steps


def test_routes_and_epilogues_cost_no_step(tmp_path):
    conv = "[conv] filters=32 batch_normalize=1 activation=mish"
    body = f"{conv} [route] layers=-1 groups=2 group_id=1 {conv} [shortcut] from=0 [sam] from=0 [route] layers=-1,0"
    labels = [step.kernel.label for step in steps_of(dusknet.load(*write_model(tmp_path, body)))]
    assert labels == ["to NHWC", "direct 1x1", "direct 1x1", "to NCHW"]


def test_the_core_layers_run_on_generated_kernels(tmp_path):
    body = """[conv] filters=7 [lrn] [maxpool] size=3 stride=2 antialiasing=1 [sam] from=-1
        [shortcut] from=0,1 weights_type=per_channel weights_normalization=softmax [route] layers=-1,-2
        [maxpool] maxpool_depth=1 out_channels=3 [upsample] [shortcut] from=-3"""
    steps = steps_of(dusknet.load(*write_model(tmp_path, body)))
    assert not any(isinstance(step, NumpyStep) for step in steps)
    assert any(isinstance(step.kernel, Elementwise) for step in steps)
