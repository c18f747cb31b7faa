"""Turns kernels into machine code with llvmlite. Each distinct kernel is compiled once in a process."""

import ctypes
import itertools
import os
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import llvmlite.binding as llvm

from ding_lite.engine.graph import Unsupported
from ding_lite.engine.native import loops, matrices
from ding_lite.engine.native.builder import Function
from ding_lite.engine.native.kernels import Kernel, Map, Product, Put, Reduce, Transpose

_RUN = """
define i32 @run(ptr %calls) nounwind {
entry:
  FLUSH_DENORMALS
  br label %next
next:
  %call = phi ptr [%calls, %entry], [%following, %work]
  %begun = phi i32 [1, %entry], [%more, %work]
  %kernel = load ptr, ptr %call
  %is_over = icmp eq ptr %kernel, null
  br i1 %is_over, label %end, label %work
work:
  %place = getelementptr ptr, ptr %call, i64 1
  %buffers = load ptr, ptr %place
  %status = call i32 %kernel(ptr %buffers)
  %following = getelementptr ptr, ptr %call, i64 2
  %more = add i32 %begun, 1
  %goes_on = icmp eq i32 %status, 0
  br i1 %goes_on, label %next, label %end
end:
  %result = phi i32 [0, %next], [%begun, %work]
  RESTORE_DENORMALS
  ret i32 %result
}
"""
# Adam's means for a dead unit decay into denormals, which halve the speed of an update on Intel processors. So `run`
# sets the processor's flags that take them for 0, and then puts the caller's flags back.
_X86_FLAGS = (
    "declare void @llvm.x86.sse.stmxcsr(ptr)\ndeclare void @llvm.x86.sse.ldmxcsr(ptr)",
    """%callers = alloca i32
  %ours = alloca i32
  call void @llvm.x86.sse.stmxcsr(ptr %callers)
  %flags = load i32, ptr %callers
  %flushing = or i32 %flags, u0x8040
  store i32 %flushing, ptr %ours
  call void @llvm.x86.sse.ldmxcsr(ptr %ours)""",
    "call void @llvm.x86.sse.ldmxcsr(ptr %callers)",
)
_ARM_FLAGS = (
    "declare i64 @llvm.aarch64.get.fpcr()\ndeclare void @llvm.aarch64.set.fpcr(i64)",
    """%flags = call i64 @llvm.aarch64.get.fpcr()
  %flushing = or i64 %flags, u0x01000000
  call void @llvm.aarch64.set.fpcr(i64 %flushing)""",
    "call void @llvm.aarch64.set.fpcr(i64 %flags)",
)

_jits: dict["Processor | None", "Jit"] = {}
_compiling = threading.Lock()
if hasattr(os, "register_at_fork"):  # a fork waits for any thread that is compiling, or the child never could
    os.register_at_fork(
        before=_compiling.acquire, after_in_parent=_compiling.release, after_in_child=_compiling.release
    )


class Processor(NamedTuple):
    triple: str
    name: str
    features: str  # as LLVM lists them: "+avx2,-avx512f"

    @classmethod
    def here(cls) -> "Processor":
        try:
            features = llvm.get_host_cpu_features().flatten()
        except RuntimeError:
            features = ""
        # A name alone would switch on all that the model has, even what this system or virtual machine has turned off.
        return cls(llvm.get_process_triple(), llvm.get_host_cpu_name() if features else "generic", features)

    @property
    def vector_bytes(self) -> int:
        features = self.features.split(",")
        if "+avx512f" in features:
            return 64
        return 32 if "+avx" in features else 16

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def is_windows(self) -> bool:
        return "windows" in self.triple

    @property
    def registers(self) -> int:
        """How many vectors it holds."""
        return 32 if self.vector_bytes == 64 or self.is_arm else 16

    def machine(self) -> Any:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        return llvm.Target.from_triple(self.triple).create_target_machine(self.name, self.features, opt=2, jit=True)


def module_text(kernels: Mapping[str, Kernel], processor: Processor) -> str:
    """LLVM's IR for a function for each of the `kernels`, by name."""
    attributes = 'nounwind "min-legal-vector-width"="512"'
    if not processor.is_windows:  # where LLVM would call a function named inline-asm. By default it calls __chkstk
        attributes += ' "probe-stack"="inline-asm"'
    definitions = []
    declarations: set[str] = set()
    for name, kernel in kernels.items():
        f, status = Function(), "0"
        if isinstance(kernel, Map):
            loops.emit_map(f, kernel, processor.vector_bytes // 4)
        elif isinstance(kernel, Reduce):
            loops.emit_reduce(f, kernel, processor.vector_bytes // 4)
        elif isinstance(kernel, Product):
            matrices.emit_product(f, kernel, processor.vector_bytes // kernel.dtype.itemsize, processor.registers)
        elif isinstance(kernel, Transpose):
            matrices.emit_transpose(f, kernel)
        elif isinstance(kernel, Put):
            loops.emit_put(f, kernel)
        else:
            status = loops.emit_check(f)
        definitions.append(f.text(name, attributes, status))
        declarations |= f.declarations
    return "\n".join([f'target triple = "{processor.triple}"', *definitions, *sorted(declarations)])


def runner_text(processor: Processor) -> str:
    """LLVM's IR for `Jit.run`."""
    declarations, flush, restore = _ARM_FLAGS if processor.is_arm else _X86_FLAGS
    run = _RUN.replace("FLUSH_DENORMALS", flush).replace("RESTORE_DENORMALS", restore)
    return "\n".join([f'target triple = "{processor.triple}"', run, declarations])


class Jit:
    """The machine code that this process has made for one processor.

    `run(address)` takes pairs of pointers, to a kernel and to its list of buffers, which end with a null. It calls each
    kernel in turn, and returns 0. As soon as a kernel returns 1, it returns how many it has called.
    """

    def __init__(self, processor: Processor) -> None:
        family = processor.triple.partition("-")[0]
        if family != "x86_64" and not processor.is_arm:
            raise Unsupported(f"native code is made only for x86-64 and ARM64, and this machine is {family}")
        if processor.is_windows:  # a kernel that needs more than a page of the stack calls this first
            llvm.add_symbol("__chkstk", ctypes.cast(ctypes.CDLL("ntdll")["__chkstk"], ctypes.c_void_p).value)
        self.processor = processor
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(runner_text(processor)), processor.machine())
        self._engine.finalize_object()
        signature = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p)
        self.run: Callable[[int], int] = signature(self._engine.get_function_address("run"))
        self._addresses: dict[Kernel, int] = {}
        self._numbers = itertools.count()

    def addresses_of(self, kernels: Iterable[Kernel]) -> Mapping[Kernel, int]:
        with _compiling:
            new = [kernel for kernel in dict.fromkeys(kernels) if kernel not in self._addresses]
            if new:
                named = {f"kernel{next(self._numbers)}": kernel for kernel in new}
                module = llvm.parse_assembly(module_text(named, self.processor))
                module.verify()  # LLVM would end the process on faulty code
                self._engine.add_module(module)
                self._engine.finalize_object()
                self._addresses |= {kernel: self._engine.get_function_address(name) for name, kernel in named.items()}
        return self._addresses


def jit_for(processor: Processor | None = None) -> Jit:
    with _compiling:
        if processor not in _jits:
            _jits[processor] = Jit(processor or Processor.here())
        return _jits[processor]
