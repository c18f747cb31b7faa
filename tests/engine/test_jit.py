"""Native code on other processors and systems, in threads and forked children, and beside Numba."""

import ctypes
import gc
import multiprocessing
import os
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import llvmlite.binding as llvm
import pytest
import torch

from ding_lite.engine.native import jit
from ding_lite.engine.native.executable import Executable
from ding_lite.engine.native.jit import Processor, jit_for, module_text, runner_text
from ding_lite.engine.native.kernels import TorchCall
from ding_lite.engine.native.schedule import schedule
from ding_lite.engine.recorder import attention_in_steps
from ding_lite.engine.recording import Recording
from tests.engine.processors import FOREIGN, HERE, RUNNABLE
from tests.engine.random_programs import RandomProgram, assert_all_readers_agree, recorded
from tests.running import ENVIRON


@pytest.mark.parametrize("seeds", [range(200, 204), pytest.param(range(204, 216), marks=pytest.mark.slow)], ids=str)
def test_random_programs_are_right_at_every_vector_width_that_this_machine_runs(seeds):
    for seed in seeds:
        assert_all_readers_agree(seed, RUNNABLE.values())


def with_a_large_stack_frame(x):
    """Its kernel holds more numbers at once than fit in the registers and a page of the stack."""
    terms = [x + number for number in range(24)]
    total = sum(terms)
    for term in terms:
        total = total + term
    return total.sum(0)


def of_every_kind(x, index):
    maths = x.exp().log().expm1().sqrt().floor() + x.double().floor().sqrt() + x.to(torch.uint8)
    picked = (x @ x.T + x.T.clone()).gather(1, index).scatter_add(1, index, maths.float())
    return picked.amax(1) + (index // (index + 1)).sum(0) + x.clone().fill_(0)


@cache
def kernels_of(seeds):
    x, index = torch.ones(67, 67), torch.zeros(67, 67, dtype=torch.int64)
    functions = [lambda: {"all": of_every_kind(x, index), "large": with_a_large_stack_frame(x.double())}]
    for source in map(RandomProgram, seeds):
        source.run()
        functions.append(source.run)
    kernels = dict.fromkeys(call.kernel for function in functions for call in schedule(recorded(function), 1)[0])
    return {f"kernel{number}": kernel for number, kernel in enumerate(kernels) if not isinstance(kernel, TorchCall)}


def assembly(text, processor):
    module = llvm.parse_assembly(text)
    module.verify()
    return processor.machine().emit_assembly(module)


def calls_in(assembly):
    return len(re.findall(r"^\s+(callq?|bl|blr)\s|TAILCALL", assembly, re.MULTILINE))


@pytest.mark.posix  # on Windows, llvmlite changes every triple's format
@pytest.mark.parametrize("seeds", [range(0), pytest.param(range(8), marks=pytest.mark.slow)], ids=str)
@pytest.mark.parametrize("name", FOREIGN)
def test_code_for_another_system_calls_nothing_that_the_jit_does_not_provide(name, seeds):
    processor = FOREIGN[name]
    assert calls_in(assembly(runner_text(processor), processor)) == 1  # of each kernel in turn
    code = assembly(module_text(kernels_of(seeds), processor), processor)
    assert calls_in(code) == code.count("__chkstk")
    assert ("__chkstk" in code) == name.startswith("Windows")


def test_a_kernel_with_a_stack_frame_of_several_pages_runs_in_a_new_thread():
    x = torch.randint(4, (67, 67)).double()
    executable = Executable(recorded(lambda: {"result": with_a_large_stack_frame(x)}))
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(executable.run).result()
    assert executable.outputs["result"].tolist() == with_a_large_stack_frame(x).tolist()


def test_on_windows_the_jit_gives_llvm_the_systems_stack_probe(monkeypatch):
    symbols, probe = {}, ctypes.CFUNCTYPE(None)(lambda: None)
    monkeypatch.setattr(llvm, "add_symbol", symbols.__setitem__)
    monkeypatch.setattr(ctypes, "CDLL", {"ntdll": {"__chkstk": probe}}.get)
    monkeypatch.setattr(Processor, "is_windows", True)
    jit.Jit(HERE)
    assert symbols == {"__chkstk": ctypes.cast(probe, ctypes.c_void_p).value}


def raising():
    raise RuntimeError("failed to get host cpu features")


@pytest.mark.parametrize("features", [raising, llvm.FeatureMap], ids=["an error", "an empty list"])
def test_a_processor_whose_features_are_unknown_gets_code_that_any_would_run(features, monkeypatch):
    monkeypatch.setattr(llvm, "get_host_cpu_features", features)
    processor = Processor.here()
    assert (processor.name, processor.features, processor.vector_bytes) == ("generic", "", 16)
    assert_all_readers_agree(1, [processor])


def test_a_processor_of_another_family_trains_in_eager_torch(monkeypatch):
    monkeypatch.setattr(jit, "_jits", {})
    monkeypatch.setattr(llvm, "get_process_triple", lambda: "powerpc64le-unknown-linux-gnu")
    x = torch.ones(3)
    recording = Recording(lambda: {"sum": x.sum()}, [x])
    assert recording(1)["sum"] == 3
    assert recording.obstacle == "native code is made only for x86-64 and ARM64, and this machine is powerpc64le"


def compiled_sums(size, calls):
    """Compiles a kernel that is new for each `size`, and returns what each call of it gives."""
    x = torch.zeros(size)
    recording = Recording(lambda: {"sum": x.add_(1).sum() / size}, [x])
    sums = [float(recording(1)["sum"]) for _ in range(calls)]
    assert recording.obstacle is None
    return sums


def test_threads_that_start_compiling_at_once_share_one_jit_and_get_their_own_results(monkeypatch):
    monkeypatch.setattr(jit, "_jits", {})
    barrier = threading.Barrier(2)

    def work(size):
        barrier.wait(20)
        return jit_for(), compiled_sums(size, 1000)

    with ThreadPoolExecutor(2) as pool:
        (first, sums), (second, other_sums) = pool.map(work, [2048, 4096])
    assert first is second
    assert sums == other_sums == list(range(1, 1001))


def test_an_executable_keeps_its_machine_code_alive(monkeypatch):
    x = torch.ones(3)
    with monkeypatch.context() as patch:
        patch.setattr(jit, "_jits", {})
        executable = Executable(recorded(lambda: {"sum": x.sum()}))
    gc.collect()
    assert executable.run() and executable.outputs["sum"] == 3


def test_recordings_that_overlap_in_time_leave_torchs_attention_as_it_was():
    def is_fused():
        return torch.backends.mha.get_fastpath_enabled(), torch.backends.cuda.flash_sdp_enabled()

    first, second = attention_in_steps(), attention_in_steps()
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    during = is_fused()
    second.__exit__(None, None, None)
    assert (during, is_fused()) == ((False, False), (True, True))


@pytest.mark.posix
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_that_is_forked_while_a_thread_compiles_can_compile_too(monkeypatch):
    is_compiling, parent = threading.Event(), os.getpid()

    def slow_module_text(*arguments):
        if os.getpid() == parent:
            is_compiling.set()
            threading.Event().wait(0.2)
        return module_text(*arguments)

    monkeypatch.setattr(jit, "module_text", slow_module_text)
    child = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(int(compiled_sums(1013, 5)[-1])))
    with ThreadPoolExecutor(1) as pool:
        sums = pool.submit(compiled_sums, 1009, 3)
        assert is_compiling.wait(20)
        child.start()
        child.join(20)
        child.kill()
    assert (child.exitcode, sums.result()) == (5, [1, 2, 3])


@pytest.mark.slow
def test_numba_and_the_engine_compile_in_one_process_in_turn_and_at_once():
    program = """
import numba, numpy
from concurrent.futures import ThreadPoolExecutor
from tests.engine.test_jit import compiled_sums

def by_numba(power):
    def run(x):
        return (x**power).sum()
    return numba.njit(run)(numpy.full(4, 2.0))

assert by_numba(1) == 8
assert compiled_sums(16, 3) == [1, 2, 3]
with ThreadPoolExecutor(1) as pool:
    results = pool.map(by_numba, [2, 3])
    for size in range(17, 40):
        assert compiled_sums(size, 3) == [1, 2, 3]
    assert list(results) == [16, 32]
assert numba.njit(lambda x: x / 2)(1e-310) > 0  # denormals are flushed only within our own code
"""
    assert subprocess.run([sys.executable, "-c", program], env=ENVIRON, timeout=120).returncode == 0
