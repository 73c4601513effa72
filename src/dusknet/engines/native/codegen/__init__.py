"""From Python functions to machine code: the kernel DSL, the target, the JIT and its cache."""

from dusknet.engines.native.codegen.control_flow import Var, loop, loops, pieces, spans, stack, until, when, while_
from dusknet.engines.native.codegen.dsl import Bool, Index, Int, Ptr, Vec, concat, const, select
from dusknet.engines.native.codegen.dtypes import F32, I16, I32, U8, DType, odd_lines, per_line
