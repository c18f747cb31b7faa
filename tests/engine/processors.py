"""Processors to compile for, other than the one that runs the tests."""

from ding_lite.engine.native.jit import Processor

HERE = Processor.here()
_X86 = {
    "SSE2": Processor(HERE.triple, "x86-64", "+sse2"),
    "AVX": Processor(HERE.triple, "x86-64", "+avx"),
    "AVX2": Processor(HERE.triple, "x86-64", "+avx,+avx2,+fma"),
    "AVX-512": Processor(HERE.triple, "x86-64", "+avx,+avx2,+fma,+avx512f,+avx512bw,+avx512dq,+avx512vl"),
}
RUNNABLE = {name: each for name, each in _X86.items() if {*each.features.split(",")} <= {*HERE.features.split(",")}}
RUNNABLE["this processor"] = HERE

# On Windows, llvmlite adds "-elf" to the triple, since its JIT loads no other format.
FOREIGN = {
    "Linux with AVX-512": Processor("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx,+avx512f"),
    "Linux on ARM64": Processor("aarch64-unknown-linux-gnu", "generic", ""),
    "macOS on ARM64": Processor("arm64-apple-darwin", "apple-m1", ""),
    "Windows with AVX2": Processor("x86_64-pc-windows-msvc-elf", "haswell", "+avx,+avx2,+fma"),
    "Windows with AVX-512": Processor("x86_64-pc-windows-msvc-elf", "skylake-avx512", "+avx,+avx512f"),
}
