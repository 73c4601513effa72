"""The [net] section, which is no layer."""

from collections.abc import Mapping
from typing import Any, ClassVar

from dusknet.layers.options import Configurable, configurable, option
from dusknet.layers.values import Count, Natural


@configurable
class Net(Configurable):
    """The first section: the input, and how to train. A network without pictures gives only `inputs`."""

    width: Natural = 0
    height: Natural = 0
    channels: Natural = 0
    inputs: Natural = 0
    time_steps: Count = option(default=1, lenient=True)
    letter_box: bool = False

    kind: ClassVar[str] = "net"
    aliases: ClassVar[tuple[str, ...]] = ("network",)
    training: ClassVar[Mapping[str, Any]] = {
        # The model that training starts from, by name. The C program passes over this key.
        "pretrained": "",
        # The optimiser
        "batch": 1,
        "subdivisions": 1,
        "max_batches": 0,
        "momentum": 0.9,
        "decay": 1e-4,
        "adam": False,
        "b1": 0.9,
        "b2": 0.999,
        "eps": 1e-6,
        "ema_alpha": 0.0,
        "label_smooth_eps": 0.0,
        # The learning rate
        "learning_rate": 0.001,
        "policy": "constant",
        "burn_in": 0,
        "power": 4.0,
        "step": 1,
        "scale": 1.0,
        "steps": (),
        "scales": (),
        "gamma": 1.0,
        "learning_rate_min": 1e-5,
        "sgdr_cycle": 0,
        "sgdr_mult": 2,
        # Augmentation
        "flip": True,
        "angle": 0.0,
        "aspect": 1.0,
        "saturation": 1.0,
        "exposure": 1.0,
        "hue": 0.0,
        "blur": 0,
        "gaussian_noise": 0,
        "mixup": 0,
        "cutmix": False,
        "mosaic": False,
        "min_crop": 0,
        "max_crop": 0,
        "resize_step": 32,
        "adversarial_lr": 0.0,
        "attention": False,
        # Sequences and embeddings
        "track": False,
        "augment_speed": 2,
        "sequential_subdivisions": 0,
        "seq_scales": (),
        "contrastive": False,
        "contrastive_jit_flip": False,
        "contrastive_color": False,
        "unsupervised": False,
        # Rejecting weights and labels
        "weights_reject_freq": 0,
        "equidistant_point": 0,
        "badlabels_rejection_percentage": 0.0,
        "num_sigmas_reject_badlabels": 0.0,
    }
    inert = (
        "seen",
        "mosaic_bound",
        "max_epochs",
        "max_chart_loss",
        "try_fix_nan",
        "loss_scale",
        "dynamic_minibatch",
        "use_cuda_graph",
        "optimized_memory",
        "workspace_size_limit_mb",
        "show_receptive_field",
    )
