"""Darknet's updates: SGD or Adam, with the cfg's rules for decay, per-layer rates, freezing and averaging."""

from collections import defaultdict
from typing import Any

import torch

from dusknet.layers.convolutional import Convolutional
from dusknet.layers.parameters import ParameterSpec
from dusknet.nn import Network

_AVERAGE_LEAD = 1000
"""Iterations before the end at which averaged weights take over, so that batch norm can settle on them."""


class Optimiser:
    """Updates a network's parameters from gradients that are means over the batch."""

    def __init__(self, network: Network) -> None:
        self._network, self._setting = network, network.architecture.setting
        self._specs = [spec for spec in network.specs if spec.learned]
        self._parameters = {spec.name: network.get_parameter(spec.name) for spec in self._specs}
        self._first_updates = {spec.name: self._first_update(spec) for spec in self._specs}
        self._frozen_layers = self._last_with("stopbackward", 1) + 1
        self._on_gpu = any(parameter.is_cuda for parameter in self._parameters.values())
        self.averages: dict[str, torch.Tensor] = {}

        kernels = {
            spec.layer: self._parameters[spec.name]
            for spec in self._specs
            if spec.name.endswith(".weight") and isinstance(network.architecture.layers[spec.layer], Convolutional)
        }
        self._clipped = [(w, limit) for index, w in kernels.items() if (limit := self._setting(index, "clip"))]
        # Darknet centralises only the filters that batch norm follows, and whose size is a multiple of 32.
        self._centralised = [
            weight
            for index, weight in kernels.items()
            if self._setting(index, "grad_centr")
            and f"layers.{index}.scale" in self._parameters
            and weight[0].numel() % 32 == 0
        ]

        members = defaultdict(list)
        for spec in self._specs:
            members[self._setting(spec.layer, "learning_rate"), spec.decay].append(self._parameters[spec.name])
        decay = self._setting(None, "decay")
        groups = [{"params": p, "scale": s, "weight_decay": decay * d} for (s, d), p in members.items()]
        self._inner: torch.optim.Optimizer
        if self._setting(None, "adam"):
            betas = (self._setting(None, "b1"), self._setting(None, "b2"))
            epsilon = self._setting(None, "eps") / self._setting(None, "batch")  # Darknet's gradients are sums
            self._inner = torch.optim.Adam(groups, betas=betas, eps=epsilon, fused=True)
        else:
            self._inner = torch.optim.SGD(groups, momentum=self._setting(None, "momentum"), fused=True)

    def _last_with(self, key: str, value: object) -> int:
        """The index of the last layer whose `key` has that value, or -1."""
        return max((i for i in range(len(self._network.layers)) if self._setting(i, key) == value), default=-1)

    def _first_update(self, spec: ParameterSpec) -> float:
        """The first iteration in which a parameter learns; infinity if it is frozen."""
        later = range(spec.layer, len(self._network.layers))
        stops = [self._setting(index, "stopbackward") for index in later]
        only_norms = spec.name.endswith("weight") and any(self._setting(index, "train_only_bn") for index in later)
        if 1 in stops or only_norms or self._setting(spec.layer, "dont_update"):
            return float("inf")
        return float(max(*stops, self._setting(spec.layer, "burnin_update") * self._setting(None, "burn_in")))

    def learners(self, iteration: int) -> tuple[bool, ...]:
        """For each parameter, whether it learns in that iteration."""
        return tuple(iteration >= first for first in self._first_updates.values())

    def prepare(self, iteration: int) -> None:
        """Sets what learns in this iteration, and clears the gradients."""
        for index, layer in enumerate(self._network.layers):
            if layer.training != (trains := index >= self._frozen_layers):
                layer.train(trains)
        for parameter, learns in zip(self._parameters.values(), self.learners(iteration), strict=True):
            parameter.requires_grad_(learns)
        self._inner.zero_grad(set_to_none=not self._on_gpu)  # a CUDA graph adds to the tensors that it captured

    def gradients(self) -> list[torch.Tensor]:
        """The gradient of every parameter that learns in this iteration."""
        found = []
        for parameter in filter(lambda parameter: parameter.requires_grad, self._parameters.values()):
            if parameter.grad is None:  # a layer that feeds no head gets no gradient, but still decays
                parameter.grad = torch.zeros_like(parameter)
            # The fused update cannot start one parameter's momentum later than another's.
            if self._inner.defaults.get("momentum") and not self._inner.state[parameter]:
                self._inner.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
            found.append(parameter.grad)
        return found

    def step(self, iteration: int, rate: float, scaler: torch.amp.GradScaler | None = None) -> None:
        """Applies the gradients at that learning rate."""
        for group in self._inner.param_groups:
            group["lr"] = rate * group["scale"]
        gradients = self.gradients()
        self._centralise()
        if gradients and scaler:
            scaler.step(self._inner)
            scaler.update()
        else:
            self._inner.step()
        for weight, limit in self._clipped:
            if weight.requires_grad:
                weight.detach().clamp_(-limit, limit)
        self._average(iteration)

    def _centralise(self) -> None:
        """Under `grad_centr`, takes each filter's mean off its update (Yong et al., "Gradient Centralization")."""
        for weight in self._centralised:
            for update in (weight.grad, self._inner.state[weight].get("momentum_buffer")):
                if update is not None:
                    update -= update.mean((1, 2, 3), keepdim=True)

    def _average(self, iteration: int) -> None:
        """Under `ema_alpha`, keeps a moving average of the weights through the second half of the run."""
        alpha, last = self._setting(None, "ema_alpha"), self._setting(None, "max_batches")
        takeover = last - _AVERAGE_LEAD if last // 2 < last - _AVERAGE_LEAD else None
        if not alpha or not last // 2 <= iteration <= (takeover or last):
            return
        with torch.no_grad():
            for name, parameter in self._parameters.items():
                average = self.averages.setdefault(name, parameter.detach().clone()).lerp_(parameter, 1 - alpha)
                if iteration == takeover:
                    parameter.copy_(average)

    def state(self) -> dict[str, torch.Tensor]:
        """The momenta and the moving averages, named KIND/PARAMETER, as the state file stores them."""
        tensors = {f"average/{name}": average for name, average in self.averages.items()}
        for name, parameter in self._parameters.items():
            kept = self._inner.state.get(parameter, {})
            tensors |= {f"{kind}/{name}": value for kind, value in kept.items() if value is not None}
        return tensors

    def restore(self, tensors: dict[str, torch.Tensor]) -> None:
        """Loads what `state` gave."""
        for key, value in tensors.items():
            kind, _, name = key.partition("/")
            parameter = self._parameters[name]
            placed: Any = value.to(parameter.device) if kind == "step" else torch.empty_like(parameter).copy_(value)
            if kind == "average":
                self.averages[name] = placed
            else:
                self._inner.state[parameter][kind] = placed
