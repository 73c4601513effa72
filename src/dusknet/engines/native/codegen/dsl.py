"""The kernel DSL: running Python code on these values writes LLVM IR.

    for i in loop(count):              # a loop in the generated code; `range` would unroll it
        (y + 8 * i).store((x + 8 * i).load(8) * 2 + 1)

Loops and conditions are in `control_flow`. Code reaches memory only from its arguments, its stack and its tables.
"""

from __future__ import annotations

import functools
from array import array
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from typing import Any, Self, TypeAlias, TypeVar

from llvmlite import ir

from dusknet.engines.native.codegen.dtypes import DTYPES, F32, I32, I64, IR_TYPES, LINE_BYTES, U8, DType, per_line
from dusknet.engines.native.codegen.target import Target

INT32, INT64, POINTER, VOID = ir.IntType(32), ir.IntType(64), ir.PointerType(), ir.VoidType()
SIGNATURE = ir.FunctionType(INT64, [POINTER, POINTER])
"""Every generated function takes two pointers and returns an integer."""

Index: TypeAlias = "Int | int"
Number: TypeAlias = "Vec | float"

_writing: ContextVar[tuple[ir.IRBuilder, Target]] = ContextVar("writing")


def builder() -> Any:
    """The IR builder of the function that is being written."""
    return _writing.get()[0]


def target() -> Target:
    return _writing.get()[1]


def write_function(name: str, machine: Target, body: Callable[[Words, Words], Index | None]) -> str:
    """The IR of a module with one function."""
    module = ir.Module(name)
    module.triple = machine.triple
    function = ir.Function(module, SIGNATURE, name)
    function.attributes.add("nounwind")
    # Without this attribute LLVM halves AVX-512 vectors on some processors. llvmlite has no setter for it.
    set.add(function.attributes, '"min-legal-vector-width"="512"')
    # An aligned stack keeps a spilled vector within one cache line.
    function.attributes.alignstack = 4 * machine.lanes
    set.add(function.attributes, '"stackrealign"')
    token = _writing.set((ir.IRBuilder(function.append_basic_block()), machine))
    try:
        result = body(*(Words(argument, I64) for argument in function.args))
        builder().ret(integer(0 if result is None else result))
    finally:
        _writing.reset(token)
    return str(module)


def intrinsic(name: str, result: Any, *arguments: Any) -> Any:
    module = builder().module
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder().call(module.globals.get(name) or ir.Function(module, signature, name), arguments)


def _assembly(text: str, constraints: str, *values: Any) -> Any:
    """Inline assembly, whose result has the first value's type."""
    signature = ir.FunctionType(values[0].type, [value.type for value in values])
    return builder().asm(signature, text, constraints, values, side_effect=False)


def integer(index: Index) -> Any:
    return index.value if isinstance(index, Int) else INT64(int(index))


class Value:
    """Something that exists only when the generated code runs."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __bool__(self) -> bool:
        raise TypeError("this value is unknown while the kernel is generated; use when() or select()")

    def holding(self, value: Any) -> Self:
        """Wraps another IR value of the same type as this one."""
        return type(self)(value)

    def opaque(self) -> Self:
        """The same value, hidden from the optimiser so that it stays in one register.

        LLVM would otherwise derive each offset from it by the loop counters, which may exhaust the registers.
        """
        return self.holding(_assembly("", "=r,0", self.value))


class Bool(Value):
    """A condition, or a mask with one for each lane."""

    def __and__(self, other: Bool) -> Bool:
        return Bool(builder().and_(self.value, other.value))

    def __or__(self, other: Bool) -> Bool:
        return Bool(builder().or_(self.value, other.value))

    def __invert__(self) -> Bool:
        return Bool(builder().not_(self.value))

    def first_lane(self) -> Bool:
        return Bool(builder().extract_element(self.value, INT32(0)))


class Int(Value):
    """A signed 64-bit integer. Division is for values that are not negative."""

    def __add__(self, other: Index) -> Int:
        return self if isinstance(other, int) and other == 0 else Int(builder().add(self.value, integer(other)))

    def __sub__(self, other: Index) -> Int:
        return Int(builder().sub(self.value, integer(other)))

    def __rsub__(self, other: int) -> Int:
        return Int(builder().sub(integer(other), self.value))

    def __mul__(self, other: Index) -> Int:
        return self if isinstance(other, int) and other == 1 else Int(builder().mul(self.value, integer(other)))

    def __floordiv__(self, other: Index) -> Int:
        return Int(builder().udiv(self.value, integer(other)))

    def __mod__(self, other: Index) -> Int:
        return Int(builder().urem(self.value, integer(other)))

    __radd__ = __add__
    __rmul__ = __mul__

    def compare(self, relation: str, other: Index) -> Bool:
        return Bool(builder().icmp_signed(relation, self.value, integer(other)))

    def __lt__(self, other: Index) -> Bool:
        return self.compare("<", other)

    def __gt__(self, other: Index) -> Bool:
        return self.compare(">", other)

    def __ge__(self, other: Index) -> Bool:
        return self.compare(">=", other)

    def within(self, stop: Index) -> Bool:
        """0 <= self < stop"""
        return Bool(builder().icmp_unsigned("<", self.value, integer(stop)))

    def minimum(self, other: Index) -> Int:
        return select(self < other, self, Int(integer(other)))

    def maximum(self, other: Index) -> Int:
        return select(self > other, self, Int(integer(other)))

    def clamp(self, length: int) -> Int:
        """The nearest index from 0 to length - 1."""
        return self.maximum(0).minimum(length - 1)


Position = TypeVar("Position", int, Int)
"""An index in arithmetic that serves both at generation time (int) and at run time (Int)."""


def at_most(position: Position, limit: int) -> Position:
    return min(position, limit) if isinstance(position, int) else position.minimum(limit)


def const(number: int) -> Int:
    return Int(INT64(number))


class Vec(Value):
    """A SIMD vector. Integer vectors have + - * & << >>; the rest is for floats, whose multiply and add fuse."""

    @staticmethod
    @functools.lru_cache(maxsize=1024)
    def full(number: float, lanes: int, dtype: DType = F32) -> Vec:
        return Vec(ir.VectorType(IR_TYPES[dtype], lanes)(dtype.type(number).item()))

    @staticmethod
    def iota(lanes: int) -> Vec:
        """0, 1, 2 and so on."""
        return Vec(ir.VectorType(IR_TYPES[F32], lanes)(list(range(lanes))))

    @property
    def lanes(self) -> int:
        return int(self.value.type.count)

    @property
    def dtype(self) -> DType:
        return DTYPES[self.value.type.element]

    def like(self, other: Number) -> Vec:
        """A number as a vector of this one's type."""
        return other if isinstance(other, Vec) else Vec.full(other, self.lanes, self.dtype)

    def cast(self, dtype: DType) -> Vec:
        """The same numbers in another type, by way of int32. Floats are truncated."""
        if I32 not in (self.dtype, dtype):
            return self.cast(I32).cast(dtype)
        instruction = {F32: "fptosi", U8: "zext", I32: "sitofp" if dtype == F32 else "trunc"}.get(self.dtype, "sext")
        return Vec(getattr(builder(), instruction)(self.value, ir.VectorType(IR_TYPES[dtype], self.lanes)))

    def bitcast(self, dtype: DType) -> Vec:
        lanes = self.lanes * self.dtype.itemsize // dtype.itemsize
        return Vec(builder().bitcast(self.value, ir.VectorType(IR_TYPES[dtype], lanes)))

    def _apply(self, instruction: str, other: Number) -> Vec:
        prefix, flags = ("f", ["contract"]) if self.dtype == F32 else ("", [])
        return Vec(getattr(builder(), prefix + instruction)(self.value, self.like(other).value, flags=flags))

    def __and__(self, mask: int) -> Vec:
        return self._apply("and_", mask)

    def __lshift__(self, bits: int) -> Vec:
        return self._apply("shl", bits)

    def __rshift__(self, bits: int) -> Vec:
        return self._apply("ashr", bits)

    def __add__(self, other: Number) -> Vec:
        return self._apply("add", other)

    def __sub__(self, other: Number) -> Vec:
        return self._apply("sub", other)

    def __mul__(self, other: Number) -> Vec:
        return self._apply("mul", other)

    def __truediv__(self, other: Number) -> Vec:
        return self._apply("div", other)

    def __rsub__(self, other: float) -> Vec:
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> Vec:
        return self.like(other) / self

    __radd__ = __add__
    __rmul__ = __mul__

    def multiply_add(self, factor: float, addend: Vec) -> Vec:
        """self * factor + addend as one instruction. With operators, a factor of 2 would become an addition."""
        return self.call("fmuladd", self.like(factor), addend)

    def __gt__(self, other: Number) -> Bool:
        return Bool(builder().fcmp_ordered(">", self.value, self.like(other).value))

    def __lt__(self, other: Number) -> Bool:
        return Bool(builder().fcmp_ordered("<", self.value, self.like(other).value))

    def equals(self, other: Vec) -> Bool:
        return Bool(builder().fcmp_ordered("==", self.value, other.value))

    def is_nan(self) -> Bool:
        return Bool(builder().fcmp_unordered("uno", self.value, self.value))

    def maximum(self, other: Number) -> Vec:
        """The larger value. Like `minimum`, it passes on a NaN in `self`, but may drop one in `other`."""
        if target().is_arm:
            return self.call("maximum", self.like(other))
        return select(self < other, self.like(other), self)

    def strict_maximum(self, other: Vec) -> Vec:
        """The larger value, or NaN if either is NaN. On x86 this costs one more instruction than `maximum`."""
        return self.maximum(other) if target().is_arm else select(other.is_nan(), other, self.maximum(other))

    def minimum(self, other: Number) -> Vec:
        if target().is_arm:
            return self.call("minimum", self.like(other))
        return select(self > other, self.like(other), self)

    def call(self, function: str, *others: Vec) -> Vec:
        """One of LLVM's vector intrinsics."""
        values = (vector.value for vector in (self, *others))
        return Vec(intrinsic(f"llvm.{function}.v{self.lanes}f32", self.value.type, *values))

    def shuffle(self, lanes: Sequence[int], second: Vec | None = None) -> Vec:
        """The listed lanes. Those of `second` are numbered after this vector's."""
        mask = ir.VectorType(INT32, len(lanes))(list(lanes))
        return Vec(builder().shuffle_vector(self.value, (self if second is None else second).value, mask))

    def lane(self, index: int) -> Int:
        """One lane of a vector of integers that are not negative."""
        return Int(builder().zext(builder().extract_element(self.value, INT32(index)), INT64))

    def before_store(self) -> Vec:
        """The same value, for a store between two long runs of multiply-adds.

        On Zen 3 a store gets no turn while both multipliers are busy, until the core stalls. A shift by 0 gives it one.
        """
        if (target().cpu, target().lanes) != ("znver3", 8):
            return self
        return Vec(_assembly("vpsrld $$0, $0, $0", "=x,0", self.value))

    def any_nan(self) -> Bool:
        bits = builder().bitcast(self.is_nan().value, ir.IntType(self.lanes))
        return Bool(builder().icmp_unsigned("!=", bits, bits.type(0)))


def broadcast(number: Int, lanes: int, dtype: DType = F32) -> Vec:
    """An integer that fits 32 bits, in every lane."""
    scalar = builder().insert_element(ir.VectorType(INT32, 1)(None), builder().trunc(number.value, INT32), INT32(0))
    return Vec(scalar).cast(dtype).shuffle([0] * lanes)


def prefix_mask(count: Int, lanes: int) -> Bool:
    """True in the first `count` lanes."""
    return Vec.iota(lanes) < broadcast(count, lanes)


def concat(elements: Sequence[Vec]) -> Vec:
    """Equally long vectors, a power of two of them, joined into one."""
    while len(elements) > 1:
        pairs = zip(elements[::2], elements[1::2], strict=True)
        elements = [low.shuffle(range(2 * low.lanes), high) for low, high in pairs]
    return elements[0]


V = TypeVar("V", bound=Value)


def select(condition: Bool, then: V, otherwise: V) -> V:
    return then.holding(builder().select(condition.value, then.value, otherwise.value))


class Ptr(Value):
    """The address of elements of one dtype. Adding n moves n elements on."""

    def __init__(self, value: Any, dtype: DType) -> None:
        self.value, self.dtype = value, dtype

    def holding(self, value: Any) -> Self:
        return type(self)(value, self.dtype)

    def view(self, dtype: DType) -> Ptr:
        """The same address, for elements of another type."""
        return Ptr(self.value, dtype)

    def __add__(self, offset: Index) -> Self:
        if isinstance(offset, int) and offset == 0:
            return self
        return self.holding(builder().gep(self.value, [integer(offset)], source_etype=IR_TYPES[self.dtype]))

    def load(self, lanes: int) -> Vec:
        vector = ir.VectorType(IR_TYPES[self.dtype], lanes)
        return Vec(builder().load(self.value, typ=vector, align=self.dtype.itemsize))

    def broadcast(self, lanes: int) -> Vec:
        """One element, in every lane."""
        return self.load(1).shuffle([0] * lanes)

    def store(self, vector: Vec) -> None:
        assert vector.dtype == self.dtype
        builder().store(vector.value, self.value, align=self.dtype.itemsize)

    def load_many(self, count: int, stride: int, lanes: int) -> list[Vec]:
        return [(self + i * stride).load(lanes) for i in range(count)]

    def store_many(self, vectors: Iterable[Vec], stride: int) -> None:
        for i, vector in enumerate(vectors):
            (self + i * stride).store(vector)

    def __getitem__(self, index: Index) -> Int:
        """One element of a table of signed integers."""
        return Int(builder().sext(builder().load((self + index).value, typ=IR_TYPES[self.dtype]), INT64))

    def __setitem__(self, index: Index, number: Index) -> None:
        builder().store(builder().trunc(integer(number), IR_TYPES[self.dtype]), (self + index).value)

    def prefetch(self, count: int) -> None:
        """Starts to bring `count` elements into the level 2 cache. Any address is harmless."""
        for line in range(0, count, per_line(self.dtype)):
            intrinsic("llvm.prefetch.p0", VOID, (self + line).value, INT32(0), INT32(2), INT32(1))

    def prefetch_for_write(self) -> None:
        """Starts to take this cache line from the other cores."""
        intrinsic("llvm.prefetch.p0", VOID, self.value, INT32(1), INT32(3), INT32(1))


class Words(Ptr):
    """The address of 64-bit words, each an integer or a pointer."""

    def pointer(self, index: Index, dtype: DType) -> Ptr:
        return Ptr(builder().load((self + index).value, typ=POINTER), dtype)

    def words(self, index: Index) -> Words:
        return Words(self.pointer(index, I64).value, I64)

    def load_atomic(self) -> Int:
        return Int(builder().load_atomic(self.value, "seq_cst", 8, typ=INT64))

    def add_atomic(self, amount: Index) -> Int:
        """Returns the word as it was before the addition."""
        return Int(builder().atomic_rmw("add", self.value, integer(amount), "seq_cst"))

    def store_atomic(self, value: Index) -> None:
        builder().atomic_rmw("xchg", self.value, integer(value), "seq_cst")

    def call(self, first: Words, second: Words) -> None:
        """Calls the generated function whose address is this word."""
        function = builder().load(self.value, typ=SIGNATURE.as_pointer())
        builder().call(function, [first.value, second.value])


def table_of(numbers: Sequence[int]) -> Ptr:
    """A table of constant int32s, stored beside the code."""
    data, module = bytearray(array("i", numbers)), builder().module
    table = ir.GlobalVariable(module, ir.ArrayType(IR_TYPES[U8], len(data)), module.get_unique_name("table"))
    table.initializer, table.global_constant, table.linkage = table.value_type(data), True, "private"
    table.align, table.type = LINE_BYTES, POINTER
    return Ptr(table, I32).opaque()
