"""The native code and the interpreter against eager torch: random programs, and the cases that those would miss."""

import math

import numpy as np
import pytest
import torch
from torch.nn import functional

from ding_lite.engine.interpreter import interpret
from ding_lite.engine.native.executable import Executable
from ding_lite.engine.recorder import Recorder
from ding_lite.engine.recording import Recording
from tests.engine.random_programs import assert_all_readers_agree, recorded


@pytest.mark.parametrize("first", range(0, 40, 10))
def test_random_programs_give_torchs_results_gradients_and_writes(first):
    for seed in range(first, first + 10):
        assert_all_readers_agree(seed)


@pytest.mark.slow
@pytest.mark.parametrize("first", range(100, 180, 40))
def test_more_random_programs_give_torchs_results_gradients_and_writes(first):
    for seed in range(first, first + 40):
        assert_all_readers_agree(seed)


def assert_as_in_torch(function, *inputs, threads=1, rtol=0.0):
    program = recorded(lambda: {"result": function(*inputs)})
    executable = Executable(program, threads)
    assert executable.run()
    for outputs in executable.outputs, interpret(program):
        np.testing.assert_allclose(outputs["result"], function(*inputs).numpy(), rtol)


BYTES = torch.tensor([0, 3, 100, 200], dtype=torch.uint8)
TENTHS = torch.tensor([0.1, 0.2, 0.3, 0.4])
ODD = torch.tensor([2**24 + 1, 2**40 + 1])  # float32 cannot hold them
MIXED_DTYPES = {
    "reals beside a float64 with no axes": (torch.eq, TENTHS, torch.tensor(0.1, dtype=torch.float64)),
    "bytes beside an int64 with no axes": (lambda x, y: (x + y) // 2, BYTES, torch.tensor(200)),
    "signed bytes over an int64 with no axes": (torch.floor_divide, BYTES.char(), torch.tensor(200)),
    "bytes beside a real with no axes": (torch.mul, BYTES, torch.tensor(0.1, dtype=torch.float64)),
    "integers over float64": (torch.div, ODD, ODD.double()),
    "adding a multiple of bytes": (lambda x, y: x.add(y, alpha=2), TENTHS, BYTES),
    "subtracting a multiple of bytes": (lambda x, y: x.sub(y, alpha=2), TENTHS, BYTES),
    "a multiple of bytes from reals": (lambda x, y: torch.rsub(y, x, alpha=2), TENTHS, BYTES),
    "adding a product of bytes": (lambda x, y: x.addcmul(y, y), TENTHS, BYTES),
    "bytes with a sign": (torch.copysign, BYTES, -TENTHS),
    "integers between bounds of two dtypes": (lambda x, y: x.clamp(y.float() * 0, y * 2), ODD, ODD.double()),
}


@pytest.mark.parametrize("case", MIXED_DTYPES)
def test_mixed_dtypes_are_promoted_before_any_arithmetic_by_torchs_rules(case):
    assert_as_in_torch(*MIXED_DTYPES[case])


@pytest.mark.parametrize("power", [0, 1, 2, 3, 0.5, -0.5, -1, -2, 1.5])
def test_a_power_of_an_infinity_or_a_zero_is_torchs(power):
    x = torch.tensor([-math.inf, -4, -0.0, 0.0, 4, math.inf, math.nan])
    assert_as_in_torch(lambda x: x**power, x, rtol=2e-7)


def test_a_product_over_no_terms_is_zero():
    assert_as_in_torch(lambda x: torch.addmm(x, x[:, :0], x[:0]), torch.randn(3, 3))


@pytest.mark.parametrize("threads", [1, 4])
def test_a_large_product_is_right_whether_or_not_it_is_left_to_torch(threads):
    x, weight = torch.randint(-4, 5, (2, 131, 133)).float()
    assert_as_in_torch(lambda x: functional.linear(x[1:].relu(), weight, x[0, 2:]).T + 1, x, threads=threads)


@pytest.mark.parametrize("shape", [(300_001,), (5000, 3), (2, 300_001)])
def test_a_long_sum_keeps_float32s_precision(shape):
    x = torch.rand(shape) + 1
    axis = shape.index(max(shape))
    executable = Executable(recorded(lambda: {"sum": x.sum(axis)}))
    assert executable.run()
    np.testing.assert_allclose(executable.outputs["sum"], x.double().sum(axis).numpy(), rtol=2e-7)


def test_a_long_chain_of_operations_is_cut_into_kernels_that_give_the_same():
    def chain(x):
        for step in range(300):
            x = (x + step).T.clamp(max=1000) - 100
        return x

    assert_as_in_torch(chain, torch.randn(5, 7))


def test_tensors_that_swap_their_contents_each_get_the_others_old_ones():
    x, y = torch.arange(40.0), -torch.arange(40.0)

    def swap():
        old = x.clone()
        x.copy_(y)
        y.copy_(old)
        return {}

    assert Executable(recorded(swap)).run()
    assert x.tolist() == list(range(40)) and torch.equal(y, -x)


@pytest.mark.parametrize("length", [5, 9])
def test_a_write_to_windows_that_overlap_is_left_to_torch(length):
    x = torch.zeros(length)
    with Recorder() as recorder:
        x.as_strided((3, 3), (1, 1)).add_(1)
    assert recorder.obstacle == "it writes to a tensor whose elements share memory"


# x is (3, 4), and index is (3, 1).
INDEXED = {
    "gather": lambda x, index: x.gather(1, index),
    "gather by int32": lambda x, index: x.gather(1, index.clamp(-99, 99).int()),
    "gather with its gradient": lambda x, index: torch.autograd.grad(x.gather(1, index).sum(), x)[0],
    "gather from one column": lambda x, index: x[:, :1].gather(1, index),
    "scatter": lambda x, index: x.scatter(1, index, 7.0),
    "scatter_add": lambda x, index: x.scatter_add(1, index, x),
    "index": lambda x, index: x[:, index[:, 0]],
    "index_put": lambda x, index: x.T.index_put([index[:, 0]], x[:, 0], accumulate=True),
    "a result that is not used": lambda x, index: (x.gather(1, index), x * 2)[1],
    "a result that is overwritten": lambda x, index: x.scatter(1, index, 7.0).copy_(x),
}


def updating(function, index):
    """A compiled update that changes its weights both before and after it uses `index`."""
    weights, x = torch.zeros(20), torch.randn(3, 4, requires_grad=True)

    def update():
        weights.add_(1)
        result = function(x, index).detach()
        weights.add_(result.sum())
        return {"result": result}

    return update, weights


@pytest.mark.parametrize("case", INDEXED)
def test_any_index_gives_torchs_result_or_stops_the_program_before_it_writes(case):
    index = torch.zeros(3, 1, dtype=torch.int64)
    update, weights = updating(INDEXED[case], index)
    program = recorded(update)
    executable = Executable(program)
    refused = []
    for number in 0, 3, 4, -1, -4, -5, 2**31, 2**32, 2**62, 2**63 - 1, -(2**63):
        index[1] = number
        try:
            wanted = update()["result"]
        except (IndexError, RuntimeError):
            refused.append(number)
            before = weights.clone()
            assert not executable.run() and interpret(program) is None
            assert torch.equal(weights, before)
        else:
            assert executable.run()
            np.testing.assert_allclose(executable.outputs["result"], wanted.numpy(), atol=1e-6)
    assert 0 not in refused and {4, -5, 2**32, -(2**63)} <= set(refused)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
@pytest.mark.parametrize("number", [math.nan, math.inf, -math.inf, 2.0**32, 1e30])
def test_a_real_that_fits_no_index_does_not_become_a_valid_one(dtype, number):
    index = torch.zeros(3, 1)
    update, _ = updating(lambda x, index: x.gather(1, index.to(dtype)), index)
    executable = Executable(recorded(update))
    assert executable.run()
    index[1] = number
    assert not executable.run()


def test_an_integer_divided_by_zero_stops_the_program_even_if_the_quotient_is_not_used():
    divisor = torch.ones(3, dtype=torch.int64)
    executable = Executable(recorded(lambda: {"result": (divisor // divisor, divisor + 1)[1]}))
    assert executable.run()
    divisor[1] = 0
    assert not executable.run()


def test_the_user_gets_torchs_error_for_a_bad_index_and_the_update_stays_compiled():
    index, weights = torch.tensor([0, 1]), torch.ones(4)
    recording = Recording(lambda: {"weights": weights.add_(weights.gather(0, index).sum())}, [index])
    for _ in range(3):
        recording(1)
    index[1] = 4
    with pytest.raises(RuntimeError, match="index 4 is out of bounds"):
        recording(1)
    assert weights.tolist() == [27] * 4
    index[1] = 3
    assert recording(1)["weights"].tolist() == [81] * 4 and recording.obstacle is None
