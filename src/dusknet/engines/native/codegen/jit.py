"""The JIT: from a generator to IR, to machine code in the cache, to an address in this process."""

import ctypes
import functools
import gc
import os
import threading
from collections.abc import Callable
from typing import Any, Protocol

import llvmlite.binding as llvm

from dusknet.engines.native.codegen import cache
from dusknet.engines.native.codegen.dsl import Index, Words, write_function
from dusknet.engines.native.codegen.target import Target
from dusknet.errors import DusknetError


class Generator(Protocol):
    """Writes one function. Its repr must tell it from every generator that writes another."""

    def __hash__(self) -> int: ...

    def generate(self, first: Words, second: Words, /) -> "Index | None": ...


_lock = threading.RLock()
_addresses: dict[str, int] = {}
if hasattr(os, "register_at_fork"):  # a child must not inherit LLVM in the middle of its work
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def address_of(generator: Generator, target: Target) -> int:
    """The address of the generated function. Loaded code stays for the life of the process, and models share it."""
    name = cache.key_for(generator, target)
    with _lock:
        if name not in _addresses:
            machine_code = cache.get(name, lambda: object_code(generator, target))
            linker = _linker()
            linker.add_object_file(llvm.ObjectFileRef.from_data(machine_code))
            linker.finalize_object()
            _addresses[name] = linker.get_function_address(name)
        return _addresses[name]


@functools.lru_cache(maxsize=256, typed=True)
def function_of(generator: Generator, target: Target) -> Callable[[Any, Any], int]:
    """The generated function as a Python callable, which releases the GIL while it runs."""
    return ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p)(address_of(generator, target))


def object_code(generator: Generator, target: Target) -> bytes:
    return bytes(_machine(target).emit_object(_optimised(generator, target)))


def assembly(generator: Generator, target: Target) -> str:
    return str(_machine(target).emit_assembly(_optimised(generator, target)))


def _optimised(generator: Generator, target: Target) -> Any:
    machine = _machine(target)
    module = llvm.parse_assembly(write_function(cache.key_for(generator, target), target, generator.generate))
    gc.collect(1)  # the IR's objects refer to one another, and would pile up from kernel to kernel
    module.data_layout = str(machine.target_data)
    # The kernels are vectorised and unrolled as written, so they need only clean-up passes.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(2)))
    return module


@functools.cache
def _machine(target: Target) -> Any:
    _initialise()
    family = llvm.Target.from_triple(target.triple)
    return family.create_target_machine(target.cpu, target.features, opt=2, jit=True)


@functools.cache
def _linker() -> Any:
    _initialise()
    try:
        llvm.check_jit_execution()
    except OSError as error:
        raise DusknetError(
            "this process may not make executable memory, which dusknet's generated kernels need; "
            "allow it (systemd: MemoryDenyWriteExecute=no; SELinux: execmem)"
        ) from error
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)


@functools.cache
def _initialise() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.initialize_native_asmparser()
