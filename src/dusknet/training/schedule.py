"""The learning rate at each iteration. The first update is iteration 1."""

import functools
import math
import random

from dusknet.errors import suggestion, warn
from dusknet.layers.architecture import Architecture

POLICIES = ("constant", "steps", "step", "exp", "poly", "sigmoid", "sgdr", "random")


class Schedule:
    """The cfg's `policy`. Calling it with an iteration gives the learning rate."""

    def __init__(self, architecture: Architecture) -> None:
        self._setting = functools.cache(functools.partial(architecture.setting, None))
        self.iterations: int = self._setting("max_batches")
        """The last iteration. A budget may move it."""
        section, policy = architecture.net_section, self._setting("policy")
        if self.iterations < 1:
            raise section.header.error("training needs max_batches, the number of iterations")
        if policy not in POLICIES:
            remedy = suggestion(policy, POLICIES) or f"; use {', '.join(POLICIES)}"
            warn(f"{section.options['policy'].place}: unknown policy {policy}, so the rate is constant{remedy}")
        if policy == "steps" and not 0 < len(self._setting("steps")) <= len(self._setting("scales")):
            raise section.options["policy"].error("policy=steps needs steps, and one of scales for each")
        if (key := {"step": "step", "sgdr": "sgdr_mult"}.get(policy)) and self._setting(key) < 1:
            raise section.options[key].error(f"{key} must be 1 or more")
        try:
            self(self.iterations)
        except OverflowError:
            raise section.options["policy"].error(
                "the rate grows without bound; keep gamma and scale below 1"
            ) from None

    def __call__(self, iteration: int, seed: int = 0) -> float:
        setting = self._setting
        if iteration < setting("burn_in"):
            return float(setting("learning_rate") * (iteration / setting("burn_in")) ** setting("power"))
        if setting("policy") == "sgdr":
            lowest = setting("learning_rate_min")
            return float(lowest + (setting("learning_rate") - lowest) * self._cosine(iteration))
        return float(setting("learning_rate") * self._factor(iteration, seed))

    def _factor(self, iteration: int, seed: int) -> float:
        """The policy's multiple of `learning_rate`, after the burn-in."""
        setting, factor = self._setting, 1.0
        match setting("policy"):
            case "steps":
                for step, scale in zip(setting("steps"), setting("scales"), strict=False):
                    if int(step) > iteration:
                        break
                    factor *= scale
            case "step":
                factor = setting("scale") ** (iteration // setting("step"))
            case "exp":
                factor = setting("gamma") ** iteration
            case "poly":
                factor = max(0, 1 - iteration / self.iterations) ** setting("power")
            case "sigmoid":
                factor = 1 / (1 + math.exp(min(700, setting("gamma") * (iteration - setting("step")))))
            case "random":
                factor = random.Random(f"{seed} {iteration}").random() ** setting("power")
        return factor

    def _cosine(self, iteration: int) -> float:
        """The cosine factor with warm restarts (Loshchilov and Hutter, "SGDR")."""
        cycle = max(self._setting("sgdr_cycle"), 0) or self.iterations
        while iteration > cycle:
            iteration, cycle = iteration - cycle, cycle * self._setting("sgdr_mult")
        return (1 + math.cos(math.pi * iteration / cycle)) / 2
