"""Compiles an exported policy, strictly, and calls it."""

import ctypes
import re
import subprocess
from pathlib import Path

import numpy as np

STRICT = ["-O2", "-Wall", "-Wextra", "-Wdouble-promotion", "-Werror", "-pedantic"]
_DTYPES = {"float": np.float32, "int32_t": np.int32, "uint8_t": np.uint8}


class Compiled:
    def __init__(self, source):
        source = Path(source).resolve()
        self.header = source.with_suffix(".h").read_text("utf-8")
        library = source.with_suffix(".so")
        subprocess.run(["c++", "-x", "c++", "-fsyntax-only", *STRICT, source], check=True)
        subprocess.run(["cc", "-std=c99", *STRICT, "-shared", "-fPIC", source, "-lm", "-o", library], check=True)
        self.name, listed = re.search(r"^void (\w+)_act\((.*)\);", self.header, re.M).groups()
        self.arguments = {name: _DTYPES[kind] for kind, name in re.findall(r"(\w+) \*(\w+)", listed)}
        self._library = ctypes.CDLL(str(library))

    def macro(self, name):
        return int(re.search(rf"^#define {self.name.upper()}_{name} \(?(-?\d+)", self.header, re.M)[1])

    def self_test(self):
        return getattr(self._library, f"{self.name}_self_test")()

    def __call__(self, **given):
        """Every argument's array after one call. Those that are not `given` start as zeros."""
        arrays = {name: np.zeros(self.macro(f"{name.upper()}_SIZE"), dtype) for name, dtype in self.arguments.items()}
        for name, value in given.items():
            arrays[name][:] = np.ravel(value)
        getattr(self._library, f"{self.name}_act")(*(ctypes.c_void_p(array.ctypes.data) for array in arrays.values()))
        return arrays
