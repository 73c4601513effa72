"""A small language for kernels: running Python code with these values writes LLVM IR.

    for i in loop(count):              # a loop in the generated code; `range` would unroll it
        (y + 8 * i).store((x + 8 * i).load(8) * 2 + 1)

Loops and conditions are in `flow`. Memory is reached only from the function's arguments, its stack and its tables.
"""

from __future__ import annotations

import functools
from array import array
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from typing import Any, Self, TypeAlias, TypeVar

from llvmlite import ir

from dusknet.engines.native.codegen.target import LINE, Target

I8, I32, I64, F32 = ir.IntType(8), ir.IntType(32), ir.IntType(64), ir.FloatType()
POINTER, VOID = ir.PointerType(), ir.VoidType()
SIGNATURE = ir.FunctionType(I64, [POINTER, POINTER])
"""Of every generated function."""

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
    # Or LLVM would halve AVX-512 vectors on some processors. llvmlite has no setter for such attributes.
    set.add(function.attributes, '"min-legal-vector-width"="512"')
    # Or a spilled vector could lie across two cache lines.
    function.attributes.alignstack = 4 * machine.lanes
    set.add(function.attributes, '"stackrealign"')
    token = _writing.set((ir.IRBuilder(function.append_basic_block()), machine))
    try:
        result = body(*map(Words, function.args))
        builder().ret(integer(0 if result is None else result))
    finally:
        _writing.reset(token)
    return str(module)


def intrinsic(name: str, result: Any, *arguments: Any) -> Any:
    module = builder().module
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder().call(module.globals.get(name) or ir.Function(module, signature, name), arguments)


def _assembly(text: str, constraints: str, *values: Any) -> Any:
    """The result is of the first value's type."""
    signature = ir.FunctionType(values[0].type, [value.type for value in values])
    return builder().asm(signature, text, constraints, values, side_effect=False)


def integer(index: Index) -> Any:
    return index.value if isinstance(index, Int) else I64(int(index))


class Value:
    """Something that exists only when the generated code runs."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    def __bool__(self) -> bool:
        raise TypeError("this value is unknown while the kernel is generated; use when() or select()")

    def opaque(self) -> Self:
        """The same value, in a register of its own.

        Else LLVM works out each offset from it by the loops' counters, which is slow and may exhaust the registers.
        """
        return type(self)(_assembly("", "=r,0", self.value))


class Bool(Value):
    """A condition, or one for each lane."""

    def __and__(self, other: Bool) -> Bool:
        return Bool(builder().and_(self.value, other.value))

    def __or__(self, other: Bool) -> Bool:
        return Bool(builder().or_(self.value, other.value))

    def __invert__(self) -> Bool:
        return Bool(builder().not_(self.value))

    def first_lane(self) -> Bool:
        return Bool(builder().extract_element(self.value, I32(0)))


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

    def nearest_in(self, length: int) -> Int:
        return self.maximum(0).minimum(length - 1)


Position = TypeVar("Position", int, Int)
"""For arithmetic that serves both while a kernel is generated and when it runs."""


def at_most(position: Position, limit: int) -> Position:
    return min(position, limit) if isinstance(position, int) else position.minimum(limit)


def const(number: int) -> Int:
    return Int(I64(number))


class Vec(Value):
    """A vector of float32. A multiply and the add that takes it become one instruction."""

    @staticmethod
    @functools.lru_cache(maxsize=1024)
    def full(number: float, lanes: int) -> Vec:
        return Vec(ir.VectorType(F32, lanes)(float(number)))

    @staticmethod
    def iota(lanes: int) -> Vec:
        return Vec(ir.VectorType(F32, lanes)(list(range(lanes))))

    @property
    def lanes(self) -> int:
        return int(self.value.type.count)

    def like(self, other: Number) -> Vec:
        return other if isinstance(other, Vec) else Vec.full(other, self.lanes)

    def _apply(self, instruction: str, other: Number) -> Vec:
        return Vec(getattr(builder(), instruction)(self.value, self.like(other).value, flags=["contract"]))

    def __add__(self, other: Number) -> Vec:
        return self._apply("fadd", other)

    def __sub__(self, other: Number) -> Vec:
        return self._apply("fsub", other)

    def __mul__(self, other: Number) -> Vec:
        return self._apply("fmul", other)

    def __truediv__(self, other: Number) -> Vec:
        return self._apply("fdiv", other)

    def __rsub__(self, other: float) -> Vec:
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> Vec:
        return self.like(other) / self

    __radd__ = __add__
    __rmul__ = __mul__

    def multiply_add(self, factor: float, addend: Vec) -> Vec:
        """Written with operators, a factor of 2 would become an addition of its own."""
        return self.call("fmuladd", self.like(factor), addend)

    def plus_product(self, a: Vec, b: Vec) -> Vec:
        """In this vector's register. LLVM would take that of a factor which is not needed again, and then copy back."""
        if self.lanes == 16 and target().has("avx512f"):
            return Vec(_assembly("vfmadd231ps $3, $2, $0", "=v,0,v,v", self.value, a.value, b.value))
        return a * b + self

    def __gt__(self, other: Number) -> Bool:
        return Bool(builder().fcmp_ordered(">", self.value, self.like(other).value))

    def __lt__(self, other: Number) -> Bool:
        return Bool(builder().fcmp_ordered("<", self.value, self.like(other).value))

    def equals(self, other: Vec) -> Bool:
        return Bool(builder().fcmp_ordered("==", self.value, other.value))

    def is_nan(self) -> Bool:
        return Bool(builder().fcmp_unordered("uno", self.value, self.value))

    def maximum(self, other: Number) -> Vec:
        """A NaN in `self` comes through, here and in `minimum`."""
        if target().is_arm:
            return self.call("maximum", self.like(other))
        return select(self < other, self.like(other), self)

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
        mask = ir.VectorType(I32, len(lanes))(list(lanes))
        return Vec(builder().shuffle_vector(self.value, (self if second is None else second).value, mask))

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


def as_floats(number: Int, lanes: int) -> Vec:
    scalar = builder().insert_element(ir.VectorType(F32, 1)(None), builder().sitofp(number.value, F32), I32(0))
    return Vec(scalar).shuffle([0] * lanes)


def prefix_mask(count: Int, lanes: int) -> Bool:
    """True in the first `count` lanes."""
    return Vec.iota(lanes) < as_floats(count, lanes)


def concat(elements: Sequence[Vec]) -> Vec:
    """Equally long vectors, a power of two of them, joined into one."""
    while len(elements) > 1:
        pairs = zip(elements[::2], elements[1::2], strict=True)
        elements = [low.shuffle(range(2 * low.lanes), high) for low, high in pairs]
    return elements[0]


V = TypeVar("V", bound=Value)


def select(condition: Bool, then: V, otherwise: V) -> V:
    return type(then)(builder().select(condition.value, then.value, otherwise.value))


class Ptr(Value):
    """The address of a float. Adding n moves n floats on."""

    def __add__(self, offset: Index) -> Ptr:
        if isinstance(offset, int) and offset == 0:
            return self
        return Ptr(builder().gep(self.value, [integer(offset)], source_etype=F32))

    def load(self, lanes: int) -> Vec:
        return Vec(builder().load(self.value, typ=ir.VectorType(F32, lanes), align=4))

    def broadcast(self, lanes: int) -> Vec:
        """One float, in every lane."""
        return self.load(1).shuffle([0] * lanes)

    def store(self, vector: Vec) -> None:
        builder().store(vector.value, self.value, align=4)

    def load_many(self, count: int, stride: int, lanes: int) -> list[Vec]:
        return [(self + i * stride).load(lanes) for i in range(count)]

    def store_many(self, vectors: Iterable[Vec], stride: int) -> None:
        for i, vector in enumerate(vectors):
            (self + i * stride).store(vector)

    def load_int(self) -> Int:
        """An int32 that lies in the place of a float."""
        return Int(builder().sext(builder().load(self.value, typ=I32), I64))

    def store_int(self, number: Index) -> None:
        builder().store(builder().trunc(integer(number), I32), self.value)

    def load_bytes(self, offset: Index, count: int) -> Vec:
        """Unsigned bytes, `offset` bytes on, as floats."""
        address = builder().gep(self.value, [integer(offset)], source_etype=I8)
        raw = builder().load(address, typ=ir.VectorType(I8, count), align=1)
        return Vec(builder().sitofp(builder().zext(raw, ir.VectorType(I32, count)), ir.VectorType(F32, count)))

    def store_bytes(self, offset: Index, vector: Vec, lanes: Sequence[int]) -> None:
        """The listed lanes, which must be from 0 to 255, rounded down."""
        whole = builder().fptosi(vector.value, ir.VectorType(I32, vector.lanes))
        raw = builder().trunc(whole, ir.VectorType(I8, vector.lanes))
        chosen = builder().shuffle_vector(raw, raw, ir.VectorType(I32, len(lanes))(list(lanes)))
        builder().store(chosen, builder().gep(self.value, [integer(offset)], source_etype=I8), align=1)

    def prefetch(self, floats: int) -> None:
        """Starts to bring that many floats into the level 2 cache. Any address is harmless."""
        for line in range(0, floats, LINE):
            intrinsic("llvm.prefetch.p0", VOID, (self + line).value, I32(0), I32(2), I32(1))

    def prefetch_for_write(self) -> None:
        """Starts to take this line from the other cores, for writing."""
        intrinsic("llvm.prefetch.p0", VOID, self.value, I32(1), I32(3), I32(1))


class Words(Value):
    """The address of 64-bit words, each an integer or a pointer."""

    def __add__(self, offset: Index) -> Words:
        return Words(builder().gep(self.value, [integer(offset)], source_etype=I64))

    def __getitem__(self, index: Index) -> Int:
        return Int(builder().load((self + index).value, typ=I64))

    def floats(self, index: Index) -> Ptr:
        return Ptr(builder().load((self + index).value, typ=POINTER))

    def words(self, index: Index) -> Words:
        return Words(self.floats(index).value)

    def load_atomic(self) -> Int:
        return Int(builder().load_atomic(self.value, "seq_cst", 8, typ=I64))

    def add_atomic(self, amount: Index) -> Int:
        """Gives the value from before."""
        return Int(builder().atomic_rmw("add", self.value, integer(amount), "seq_cst"))

    def store_atomic(self, value: Index) -> None:
        builder().atomic_rmw("xchg", self.value, integer(value), "seq_cst")

    def call(self, first: Words, second: Words) -> None:
        """Calls the generated function whose address is this word."""
        function = builder().load(self.value, typ=SIGNATURE.as_pointer())
        builder().call(function, [first.value, second.value])


def table_of(numbers: Sequence[int]) -> Ptr:
    """Constant int32s, in the places of floats."""
    data, module = bytearray(array("i", numbers)), builder().module
    table = ir.GlobalVariable(module, ir.ArrayType(I8, len(data)), module.get_unique_name("table"))
    table.initializer, table.global_constant, table.linkage = table.value_type(data), True, "private"
    table.align, table.type = 4 * LINE, POINTER
    return Ptr(table).opaque()
