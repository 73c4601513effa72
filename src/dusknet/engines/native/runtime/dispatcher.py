"""The dispatcher: generated code that shares a program's tasks out among threads, with work stealing.

A program is stages of tasks. Each thread takes its own share of a stage first, so that it mostly works on
what is in its own cache, then steals from the others' shares, and waits until the stage is finished.
No thread is needed for progress, so one that is late or asleep delays nothing. A wait that lasts
returns STALLED to Python, which can sleep; calling again carries on.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import NamedTuple

from dusknet.engines.native.codegen import I32, Bool, Int, Var, const, dsl, loop, select, stack, when, while_
from dusknet.engines.native.codegen.dsl import INT32, INT64, VOID, Words, intrinsic, target

DONE, STALLED = 0, 1
COUNTER_STRIDE = 16
"""Counters lie this far apart, to avoid false sharing of a cache line or of an adjacent pair."""


class Job(IntEnum):
    """The words of the record that all of a pool's threads share."""

    TABLE = 0  # stage -> its first task; task -> its first call; call -> [next call, code, arguments...]
    COUNTERS = 1  # for each stage: tasks finished, then tasks taken from each thread's share
    REGIONS = 2  # for each thread, the address of every region
    REGION_COUNT = 3
    BATCH_PARALLEL = 4  # if not 0, REGIONS has a row for each task instead, since each task is a sample
    FIRST_STAGE = 5
    LAST_STAGE = 6
    THREADS = 7
    SPINS = 8
    TICKET = 9  # differs for each run
    OPEN = COUNTER_STRIDE  # the ticket, while workers may enter; else 0
    INSIDE = 2 * COUNTER_STRIDE  # workers that have entered and not left
    SIZE = 3 * COUNTER_STRIDE


class Lead(NamedTuple):
    """The function for the calling thread: opens the job and works on it."""

    def generate(self, job: Words, thread: Words) -> Int:
        (job + Job.OPEN).store_atomic(job[Job.TICKET])
        return _work(job, thread[0])


class Close(NamedTuple):
    """The function that ends a job: shuts workers out, and waits until none is inside."""

    def generate(self, job: Words, thread: Words) -> Int:
        (job + Job.OPEN).store_atomic(0)
        return _spin_until(job + Job.INSIDE, const(0), job[Job.SPINS])


class Serve(NamedTuple):
    """The function for a worker thread: joins each job that opens, and is DONE when none has for a while."""

    def generate(self, job: Words, thread: Words) -> Int:
        served, spins, status = Var(const(0)), Var(const(0)), Var(const(DONE))
        with while_(lambda: (spins.value < job[Job.SPINS]) & status.value.compare("==", DONE)):
            ticket = (job + Job.OPEN).load_atomic()
            with when((ticket > 0) & ticket.compare("!=", served.value)):
                (job + Job.INSIDE).add_atomic(1)
                # Look again: the job may have closed before this worker was counted.
                with when((job + Job.OPEN).load_atomic().compare("==", ticket)):
                    status.value = _work(job, thread[0])
                (job + Job.INSIDE).add_atomic(-1)
                served.value, spins.value = ticket, const(0)
            spins.value += 1
            _pause()
        return status.value


def _work(job: Words, thread: Int) -> Int:
    table, threads = job.words(Job.TABLE), job[Job.THREADS]
    stage, status = Var(job[Job.FIRST_STAGE]), Var(const(DONE))

    def goes_on() -> Bool:
        still_open = (job + Job.OPEN).load_atomic() > 0
        return (stage.value < job[Job.LAST_STAGE]) & status.value.compare("==", DONE) & still_open

    with _denormals_flushed(), while_(goes_on):
        first, count = table[stage.value], table[stage.value + 1] - table[stage.value]
        finished = job.words(Job.COUNTERS) + stage.value * (threads + 1) * COUNTER_STRIDE
        done = Var(const(0))
        for turn in loop(threads):
            owner = (thread + turn) % threads
            start, stop = ((count * share + threads - 1) // threads for share in (owner, owner + 1))
            taken = finished + (owner + 1) * COUNTER_STRIDE
            with while_(lambda taken=taken, share=stop - start: taken.load_atomic() < share):  # type: ignore[misc]
                task = start + taken.add_atomic(1)
                with when(task < stop):
                    row = select(job[Job.BATCH_PARALLEL] > 0, task, thread)
                    _run_task(table, first + task, job.words(Job.REGIONS) + row * job[Job.REGION_COUNT])
                    done.value += 1
        with when(done.value > 0):
            finished.add_atomic(done.value)
        status.value = _spin_until(finished, count, job[Job.SPINS])
        stage.value += 1
    return status.value


def _run_task(table: Words, task: Int, regions: Words) -> None:
    call = Var(table[task])
    with while_(lambda: call.value > 0):
        record = table + call.value
        (record + 1).call(record + 2, regions)
        call.value = record[0]


def _spin_until(word: Words, wanted: Int, limit: Int) -> Int:
    spins = Var(const(0))
    with while_(lambda: word.load_atomic().compare("!=", wanted) & (spins.value < limit)):
        spins.value += 1
        _pause()
    return select(spins.value < limit, const(DONE), const(STALLED))


def _pause() -> None:
    if target().is_x86:
        intrinsic("llvm.x86.sse2.pause", VOID)
    elif target().is_arm:
        intrinsic("llvm.aarch64.isb", VOID, INT32(15))  # "yield" would take no time at all


@contextmanager
def _denormals_flushed() -> Iterator[None]:
    """Flushes denormals to zero, since they can be a hundred times slower, and then restores the thread's mode."""
    if target().is_x86:
        saved, wanted = stack(1, I32).value, stack(1, I32).value
        intrinsic("llvm.x86.sse.stmxcsr", VOID, saved)
        dsl.builder().store(dsl.builder().or_(dsl.builder().load(saved, typ=INT32), INT32(0x8040)), wanted)
        intrinsic("llvm.x86.sse.ldmxcsr", VOID, wanted)
        yield
        intrinsic("llvm.x86.sse.ldmxcsr", VOID, saved)
    elif target().is_arm:
        mode = intrinsic("llvm.aarch64.get.fpcr", INT64)
        intrinsic("llvm.aarch64.set.fpcr", VOID, dsl.builder().or_(mode, INT64(1 << 24)))
        yield
        intrinsic("llvm.aarch64.set.fpcr", VOID, mode)
    else:
        yield
