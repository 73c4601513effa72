"""The generators of machine code. A kernel is an immutable record of shapes whose `emit` writes its loops."""

from dusknet.engines.native.kernels.base import Arguments, Bounds, Kernel, divide, grid
from dusknet.engines.native.kernels.epilogue import Epilogue, EpilogueEmitter, Term
from dusknet.engines.native.kernels.layout import Access, Layout, ceil_div, round_up
