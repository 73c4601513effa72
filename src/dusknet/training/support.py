"""Reads every training key before a run starts, and refuses the values that the trainer cannot obey."""

import math

from dusknet.errors import warn
from dusknet.layers.architecture import Architecture

_UNSUPPORTED = ("adversarial_lr", "weights_reject_freq", "assisted_excitation", "reverse")
_UNSUPPORTED_FOR_DETECTORS = (
    "track",
    "equidistant_point",
    "badlabels_rejection_percentage",
    "num_sigmas_reject_badlabels",
)
_UNSUPPORTED_FOR_CLASSIFIERS = ("unsupervised",)

_RANGES = {
    **dict.fromkeys(("learning_rate", "momentum", "decay", "power", "eps", "clip"), (0, math.inf)),
    **dict.fromkeys(("b1", "b2"), (0, 1 - 1e-9)),
    "ema_alpha": (0, 1),
    "mixup": (0, 4),
    "max": (1, math.inf),
}

_POLICY_KEYS = {
    "step": ("step", "sigmoid"),
    "scale": ("step",),
    "gamma": ("exp", "sigmoid"),
    **dict.fromkeys(("steps", "scales", "seq_scales"), ("steps",)),
}
"""Keys that count only under some policies."""


def check_trainable(architecture: Architecture) -> None:
    """Keys that have no effect in the C program pass, whatever they hold."""
    unsupported = _UNSUPPORTED + (_UNSUPPORTED_FOR_DETECTORS if architecture.heads else _UNSUPPORTED_FOR_CLASSIFIERS)
    policy, is_adam = architecture.setting(None, "policy"), architecture.setting(None, "adam")
    unread = {key for key, policies in _POLICY_KEYS.items() if policy not in policies}
    unread |= set() if is_adam else {"b1", "b2", "eps"}
    indices = (None, *range(len(architecture.layers)))
    sections = (architecture.net_section, *architecture.sections)
    for index, layer, section in zip(indices, (architecture.net, *architecture.layers), sections, strict=True):
        for key, line in section.options.items():
            if key not in layer.training_keys() or (index is None and key in unread):
                continue
            value = architecture.setting(index, key)
            if value and key in unsupported:
                raise line.error(f"training with {key} is not supported; remove it")
            if key in _RANGES and not _RANGES[key][0] <= value <= _RANGES[key][1]:
                least, most = _RANGES[key]
                bound = f"at least {least:g}" if value < least else f"at most {most:.9g}"
                raise line.error(f"{key}={line.text}: it must be {bound}")
    if architecture.heads and "cutmix" in mixing_methods(architecture):
        line = architecture.net_section.options["cutmix" if architecture.setting(None, "cutmix") else "mixup"]
        warn(f"{line.place}: CutMix is for classifiers, so this detector trains without it")


def mixing_methods(architecture: Architecture) -> list[str]:
    """The ways in which training pictures are combined. `cutmix` and `mosaic` override the number in `mixup`."""
    stated = [method for method in ("cutmix", "mosaic") if architecture.setting(None, method)]
    numbered: tuple[list[str], ...] = ([], ["mixup"], ["cutmix"], ["mosaic"], ["cutmix", "mosaic"])
    return stated or numbered[int(architecture.setting(None, "mixup"))]
