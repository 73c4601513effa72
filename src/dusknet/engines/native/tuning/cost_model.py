"""The cost model: a kernel's time in cycles, from counts of its work and the prices of a profile."""

from collections.abc import Sequence

from dusknet.engines.native.codegen.target import Target
from dusknet.engines.native.kernels import Epilogue, Kernel, ceil_div, round_up
from dusknet.engines.native.kernels.backward.weight_gradients import DirectGradient, WinogradGradient
from dusknet.engines.native.kernels.base import total_bytes
from dusknet.engines.native.kernels.elementwise import RowKernel
from dusknet.engines.native.kernels.gemm.direct import Direct
from dusknet.engines.native.kernels.gemm.microkernel import Microkernel
from dusknet.engines.native.kernels.winograd.convolution import Winograd
from dusknet.engines.native.tuning.profiles import OPS_PER_FUNCTION, Profile, profile_for

_EASY_POINTS = 100
"""The input transform of a tile with more points runs out of registers and of L1."""


class CostModel:
    def __init__(self, target: Target, threads: int = 1, prices: Profile | None = None) -> None:
        self.target, self.threads, self.prices = target, threads, prices or profile_for(target)

    def cycles(self, kernel: Kernel) -> float:
        """The time of all threads together, their waiting included."""
        match kernel:
            case Direct():
                return self._direct(kernel)
            case Winograd(part="inputs"):
                return 2 * self.prices.input_transform * kernel.tiling.tiles * kernel.points * kernel.source.vectors
            case Winograd():
                return self._winograd(kernel)
            case DirectGradient() | WinogradGradient():
                return self._weight_gradient(kernel)
            case RowKernel(epilogue):
                each = self.prices.vector_load * kernel.loads + self._epilogue(epilogue)
                return epilogue.layout.pixels * epilogue.layout.vectors * each
        return self.prices.copied_element * kernel.elements

    def cycles_with_preparation(self, kernel: Kernel, weights_vary: bool) -> float:
        """Adds the steps that only some algorithms need first: padding the source, or transforming new weights."""
        total = self.cycles(kernel)
        if isinstance(kernel, Direct) and (kernel.rows.before or kernel.columns.before):
            total += self.prices.shared_byte * kernel.source.nbytes
        if isinstance(kernel, Winograd) and kernel.stores_filters and weights_vary:
            elements = kernel.filters.points * kernel.source.channels * kernel.epilogue.layout.padded
            total += self.prices.shared_byte * elements * kernel.microkernel.operand.itemsize + self.prices.extra_stage
        return total

    def task_count(self, kernel: Kernel) -> int:
        """How many tasks to cut a kernel into: several for each thread, so that one that is held up delays little."""
        count = min(int(self.cycles(kernel) / self.prices.smallest_task), 8 * self.threads)
        return 1 if self.threads == 1 or count < 1 else round_up(count, self.threads)

    def k_step(self, mr: int, vectors: int) -> float:
        """One k step of a float32 microkernel, which is bound by its multiply-adds, its loads or their latency."""
        prices, loads = self.prices, mr + vectors
        bound = max(prices.multiply_add * mr * vectors, prices.load * loads, prices.latency)
        return bound + prices.load_stall * (loads + vectors)

    def gemm_steps(self, microkernel: Microkernel, gemms: Sequence[tuple[int, int]]) -> float:
        """One k step of one panel, for GEMMs given as pairs of a count and an m. Each m goes in nearly equal strips."""
        total, vectors = 0.0, microkernel.vectors
        for count, m in gemms:
            mr, taller = divmod(m, strips := ceil_div(m, microkernel.mr))
            total += count * ((strips - taller) * self.k_step(mr, vectors) + taller * self.k_step(mr + 1, vectors))
        return total

    def gradient_step(self, microkernel: Microkernel, m: int, vectors: int) -> float:
        """One k step of a weight gradient's whole GEMM, whose register tiles are evened out along both m and n."""
        strips, panels = ceil_div(m, microkernel.mr), ceil_div(vectors, microkernel.vectors)
        return strips * panels * self.k_step(ceil_div(m, strips), ceil_div(vectors, panels))

    def _epilogue(self, epilogue: Epilogue) -> float:
        """An epilogue and its store, for one vector."""
        return 1 + self.prices.vector_op * sum(OPS_PER_FUNCTION.get(term.function, 1) for term in epilogue.terms)

    def _miss_rate(self, working_set_bytes: float) -> float:
        """The share of a working set that has left L2 by the time that it is needed again."""
        return min(1, max(0, working_set_bytes / self.target.l2_bytes - 0.4))

    def _quantization(self, microkernel: Microkernel, rows: int, k: int, accumulators: int) -> float:
        """Quantizing some rows of A, and dequantizing some accumulator vectors."""
        if not microkernel.quantized:
            return 0
        each_row = self.prices.quantized_row + self.prices.quantized_vector * (k // microkernel.lanes)
        return rows * each_row + self.prices.dequantized_vector * accumulators

    def _direct(self, kernel: Direct) -> float:
        microkernel, pixels = kernel.microkernel, kernel.epilogue.layout.pixels
        mr, vectors = microkernel.mr, microkernel.vectors
        tiles = ceil_div(pixels, mr) * kernel.panels.number
        address = 0 if kernel.evenly_spaced else self.prices.window_address
        finish = self.prices.register_tile + mr * (vectors * self._epilogue(kernel.epilogue) + address)
        total = tiles * (microkernel.cost * kernel.k * self.k_step(mr, vectors) + finish)
        return total + self._quantization(microkernel, pixels * kernel.n_blocks, kernel.k, tiles * mr * vectors)

    def _winograd(self, kernel: Winograd) -> float:
        prices, threads, microkernel, source = self.prices, self.threads, kernel.microkernel, kernel.source
        tiles, gemms, points, panels = kernel.tiling.tiles, kernel.tiling.gemms, kernel.points, kernel.panels.number
        vectors, itemsize = panels * microkernel.vectors, microkernel.operand.itemsize
        full_tiles = sum(count * m for count, m in gemms) / points  # a trimmed tile counts as a part of one
        b_vectors = kernel.filters.points * source.channels * vectors
        a_bytes, b_bytes = full_tiles * points * source.padded * itemsize, b_vectors * microkernel.lanes * itemsize
        resident = total_bytes(kernel.scratch) + (kernel.a_size * itemsize if kernel.part == "gemm" else 0)

        total = microkernel.cost * panels * source.channels * self.gemm_steps(microkernel, gemms)
        total += prices.accumulator_store * full_tiles * kernel.sums * vectors * kernel.k_blocks
        if kernel.stores_filters:  # each thread that has a block of tiles of its own waits for all of B
            fetched = b_bytes * min(kernel.m_blocks, threads)
            total = max(total, prices.memory_byte * fetched) + prices.hidden_memory_byte * fetched
            total += prices.streamed_byte * b_bytes * kernel.m_blocks * self._miss_rate(resident + b_bytes)
        else:
            spilled = prices.spilled_filter_transform * self._miss_rate(total_bytes(kernel.scratch))
            total += (prices.filter_transform + spilled) * b_vectors * kernel.m_blocks
        rows = tiles * points * kernel.k_blocks
        total += self._quantization(microkernel, rows, kernel.kc, rows * vectors)
        stores = full_tiles * source.vectors * (kernel.columns.span * kernel.rows.points + points)
        total += prices.input_transform * stores * max(1, points / _EASY_POINTS)
        stores = full_tiles * vectors * (kernel.sums + kernel.rows.outputs * kernel.columns.sums)
        total += prices.output_transform * stores
        total += (prices.spilled_byte + prices.streamed_byte * panels) * a_bytes * self._miss_rate(resident)
        if kernel.part == "gemm":
            total = self._shared_out(total + prices.shared_byte * a_bytes, kernel.m_blocks * panels)
            return total + prices.extra_stage * threads
        busiest_thread = min(tiles, ceil_div(kernel.m_blocks, threads) * kernel.mc)
        return total * busiest_thread * threads / tiles

    def _weight_gradient(self, kernel: DirectGradient | WinogradGradient) -> float:
        prices, source, gradient, result = self.prices, kernel.source, kernel.gradient, kernel.result
        total = prices.partial_sum_byte * result.nbytes
        if isinstance(kernel, DirectGradient):
            m = result.height * result.width
            return total + gradient.pixels * self.gradient_step(kernel.microkernel, m, gradient.vectors)
        tiles, points = kernel.tiling.tiles, kernel.tiling.points
        spilled = prices.spilled_gradient_transform * self._miss_rate(total_bytes(kernel.scratch))
        stores = tiles * points * (source.vectors * kernel.n_splits + gradient.vectors * kernel.m_splits)
        total += (prices.gradient_transform + spilled) * stores
        step = self.gradient_step(kernel.microkernel, kernel.mc, gradient.vectors)
        total += tiles * points * ceil_div(source.padded, kernel.mc) * step
        total += prices.tap_transform * ceil_div(tiles, kernel.kc) * points * source.channels * gradient.vectors
        return self._shared_out(total, result.samples * kernel.m_splits * kernel.n_splits)

    def _shared_out(self, cycles: float, tasks: int) -> float:
        """Adds the time that threads idle when they cannot all take equally many of some equal tasks."""
        return cycles * round_up(tasks, self.threads) / tasks
