"""One iteration's work on this rank: the passes, the all-reduce, and the update."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

from dusknet.engines.torch.engine import use_threads
from dusknet.engines.torch.replay import Function, Replayed
from dusknet.errors import DusknetError, warn
from dusknet.nn import Network
from dusknet.training.accelerated import Accelerated
from dusknet.training.distributed.process_group import ProcessGroup, RankLostError
from dusknet.training.losses import Objective
from dusknet.training.method import Method
from dusknet.training.optimiser import Optimiser
from dusknet.training.tasks.base import Batch, Task
from dusknet.utils.lru import LruCache


class StepResult(NamedTuple):
    """An iteration's loss and stop flag, which a GPU may still be computing."""

    totals: torch.Tensor
    iteration: int
    rows: int

    def wait(self) -> tuple[float, bool]:
        """Waits for the mean loss, and for whether any rank has asked to stop."""
        loss, stop_flags = self.totals.tolist()
        if not math.isfinite(loss):
            remedy = "lower learning_rate or raise burn_in. The files saved so far are sound"
            raise DusknetError(f"the loss is not finite at iteration {self.iteration}; {remedy}")
        return loss / self.rows, stop_flags > 0


class TrainStep:
    """Runs an iteration's forward and backward passes, the all-reduce and the optimiser."""

    def __init__(self, network: Network, task: Task, device: torch.device, method: Method, threads: int) -> None:
        self._network, self._task, self._device, self._half = network, task, device, method.half
        self._objective = objective = Objective(network.architecture)
        self.optimiser = Optimiser(network)
        self.scaler = torch.amp.GradScaler(device.type, enabled=method.half == torch.float16)
        self._pieces = 1
        """The number of passes that each subdivision is cut into so that it fits the memory."""
        self._replayable = device.type == "cuda" and all(rule.replayable for rule in objective.rules)
        self._has_room_to_replay = True
        self._replayed: LruCache[object, Function] = LruCache(1)  # a CUDA graph holds a whole pass's memory
        self._statistics = list(network.buffers())
        self._forward: Callable[[torch.Tensor], list[torch.Tensor]] = lambda x: network(x, objective.layers)
        if method.engine == "native":
            self._forward = Accelerated(network, objective.layers, objective.watched, threads)
        elif method.compiled:
            self._forward = torch.compile(self._forward, dynamic=False)
        self._layout = torch.contiguous_format if method.engine == "native" else torch.channels_last
        self._torch_threads = 1 if method.engine == "native" else threads
        torch.backends.cudnn.benchmark = task.has_fixed_size  # cuDNN's search takes seconds for each input size

    def __call__(
        self, batches: Sequence[Batch], iteration: int, seed: int, rate: float, group: ProcessGroup, stopping: bool
    ) -> StepResult:
        """Trains one iteration without waiting for a GPU. If a rank is lost, the network stays as it was."""
        use_threads(self._torch_threads)
        statistics = self._statistics
        before = torch.cat([torch.empty(0, device=self._device), *statistics])

        def restore_statistics() -> None:
            for statistic, earlier in zip(statistics, torch.split(before, list(map(len, statistics))), strict=True):
                statistic.copy_(earlier)

        while (loss := self._passes(batches, iteration, hash((seed, iteration + (group.rank << 32))))) is None:
            restore_statistics()
        totals = torch.stack([loss, torch.full_like(loss, stopping)])
        try:
            if group.size > 1:  # one all-reduce carries the loss, the stop flag, the gradients and the statistics
                group.all_reduce([totals, *self.optimiser.gradients(), *statistics])
                for statistic in statistics:
                    statistic /= group.size
        except RankLostError:
            restore_statistics()
            raise
        self.optimiser.step(iteration, rate, self.scaler)
        self._network.seen = iteration * self._task.rows
        return StepResult(totals, iteration, self._task.rows)

    def release(self) -> None:
        """Frees the memory that CUDA graphs hold."""
        self._replayed.kept.clear()

    def _passes(self, batches: Sequence[Batch], iteration: int, seed: int) -> torch.Tensor | None:
        """Runs every subdivision and returns the summed loss; or None if memory ran out and a retry will use less."""
        torch.manual_seed(seed)
        self.optimiser.prepare(iteration)
        parts = [part for batch in batches for part in self._task.split(batch, self._pieces)]
        replaying = self._replayable and self._has_room_to_replay

        def run(x: torch.Tensor, truth: torch.Tensor) -> Sequence[torch.Tensor]:
            return [self._pass(x, truth, iteration)]

        variant = (parts[0].x.shape, self.optimiser.learners(iteration))
        work = self._replayed.get(variant, lambda: Replayed(run, self._device)) if replaying else run
        try:
            return torch.stack([work(*part)[0] for part in parts]).sum()
        except (MemoryError, RuntimeError) as error:
            # On a CPU, PyTorch reports a lack of memory as a plain RuntimeError.
            if not (isinstance(error, MemoryError | torch.OutOfMemoryError) or "DefaultCPUAllocator" in str(error)):
                raise
        self.release()
        self._has_room_to_replay = not replaying
        if replaying:  # a CUDA graph needs extra memory, and doing without it changes no result
            return None
        self._pieces *= 2
        smaller = len(self._task.split(batches[0], self._pieces)[0].x)
        if smaller == len(parts[0].x):
            raise DusknetError(f"{self._device} has too little memory even for the smallest pass; use a smaller size")
        warn(f"{self._device} ran out of memory, so passes now take {smaller}, as with higher subdivisions")
        return None

    def _pass(self, x: torch.Tensor, truth: torch.Tensor, iteration: int) -> torch.Tensor:
        """Runs one forward and backward pass, adds to the gradients, and returns the loss."""
        rows, gain = self._task.rows, 1 / 255 if x.dtype == torch.uint8 else 1
        x, truth = (tensor.to(self._device, non_blocking=True) for tensor in (x, truth))
        x = x.to(torch.float32, memory_format=self._layout) * gain
        with torch.autocast(self._device.type, self._half, enabled=self._half is not None):
            outputs = self._forward(x)
        tensors, deltas, loss = self._objective(x, [y.float() for y in outputs], truth, (iteration - 1) * rows)
        pairs = [(t, delta / -rows) for t, delta in zip(tensors, deltas, strict=True) if t.requires_grad]
        torch.autograd.backward([t for t, _ in pairs], self.scaler.scale([gradient for _, gradient in pairs]))
        return loss
