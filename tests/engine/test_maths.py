"""The native maths functions against float64, over the whole range of float32, in units in the last place (ulps)."""

import math

import numpy as np
import pytest
import torch
from torch.nn import functional

from ding_lite.engine.native.executable import Executable
from tests.engine.processors import RUNNABLE
from tests.engine.random_programs import recorded

SMALLEST = 2.0**-126  # of the normal numbers. Any below it counts as 0
MOST_ULPS = {
    torch.floor: 0,
    torch.sqrt: 0.5,
    torch.rsqrt: 1.5,
    torch.exp: 1.1,
    torch.expm1: 4,
    torch.log: 3,
    torch.tanh: 3.5,
    torch.sigmoid: 2.6,
    functional.softplus: 5,  # which takes the log of 1 + x
}


def reals(step):
    """Every `step`th float32, and all those next to a number at which some function changes its method."""
    edges = [0, SMALLEST, 0.5**0.5, 1, 2**0.5, 20, 2**23, math.inf, *(math.log(2) * n for n in (0.25, 0.5, 126, 128))]
    edge_bits = np.float32([*edges, *np.negative(edges)]).view(np.uint32).astype(np.int64)
    bits = np.concatenate([np.arange(0, 2**32, step), np.add.outer(edge_bits, np.arange(-50, 50)).ravel()])
    x = torch.from_numpy(bits.astype(np.uint32).view(np.float32))
    return x[(x == 0) | ~(x.abs() < SMALLEST)]


def ulps(found, exact):
    """The error of each element. An infinity, a NaN or a 0 in the wrong place has a huge one."""
    power_of_two = (exact.float().view(torch.int32) & 0x7F800000).view(torch.float32).double()
    errors = (found - exact).abs() / (power_of_two.clamp(SMALLEST, 2.0**127) * 2.0**-23)
    is_flushed = (found == 0) & (exact.abs() < SMALLEST * (1 + 2.0**-22))
    is_the_same = (found.isinf() & (found == exact.float())) | (found.isnan() & exact.isnan())
    return errors.masked_fill(is_flushed | is_the_same, 0).nan_to_num(math.inf)


@pytest.mark.parametrize("step", [40_009, pytest.param(4001, marks=pytest.mark.slow)])
def test_each_function_is_within_a_few_ulps_everywhere_with_and_without_fused_multiply_add(step):
    x = reals(step)
    for function, most in MOST_ULPS.items():
        program, exact = recorded(lambda function=function: {"y": function(x)}), function(x.double())
        for name, processor in RUNNABLE.items():
            executable = Executable(program, processor=processor)
            assert executable.run()
            errors = ulps(torch.from_numpy(executable.outputs["y"]), exact)
            assert errors.max() <= most, f"{function.__name__}({x[errors.argmax()]}) for {name}"


def test_a_denormal_number_counts_as_zero():
    x = torch.tensor([1e-40, -1e-40])
    executable = Executable(recorded(lambda: {"log": x.log(), "exp": x.exp(), "floor": x.floor(), "sqrt": x.sqrt()}))
    assert executable.run()
    found = {name: array.tolist() for name, array in executable.outputs.items()}
    assert found == dict(log=[-math.inf] * 2, exp=[1, 1], floor=[0, 0], sqrt=[0, 0])


@pytest.mark.parametrize("beta", [0.5, 0.9, 0.999, 0.9999])
def test_adams_bias_correction_is_as_near_as_torchs_at_any_step(beta):
    step = torch.ones(())
    executable = Executable(recorded(lambda: {"power": beta**step}))
    for count in 0, 1, 2, 10, 1000, 10**5, 10**9:
        step.fill_(count)
        assert executable.run()
        assert executable.outputs["power"] == pytest.approx(float(np.float32(beta)) ** count, rel=0, abs=2.0**-24)
