"""Reads every training key before a run starts, and refuses those that the trainer would otherwise ignore."""

from dusknet.layers.architecture import Architecture

UNSUPPORTED = (
    *("adversarial_lr", "attention", "unsupervised", "track"),
    *("weights_reject_freq", "equidistant_point", "badlabels_rejection_percentage", "num_sigmas_reject_badlabels"),
    *("assisted_excitation", "grad_centr", "reverse", "clip", "ratio", "forced", "shift"),
)


def check_trainable(architecture: Architecture) -> None:
    indices = (None, *range(len(architecture.layers)))
    sections = (architecture.net_section, *architecture.sections)
    for index, layer, section in zip(indices, (architecture.net, *architecture.layers), sections, strict=True):
        for key in layer.training_keys().keys() & section.options.keys():
            if architecture.setting(index, key) and key in UNSUPPORTED:
                raise section.options[key].error(f"training with {key} is not supported; remove it")
    if architecture.heads and architecture.setting(None, "cutmix"):
        raise architecture.net_section.options["cutmix"].error("cutmix is for classifiers; use mosaic=1")
