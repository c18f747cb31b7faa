"""Random torch programs, and a check that the interpreter and the native code both compute what torch does.

A chain of operations can grow one rounding error into any error at all, so no tolerance would suit a whole program.
Instead, each step is one that every correct reader computes to the same bits: sums and products get small whole
numbers, infinities and NaN, for which the order does not matter. Functions that round, such as exp, only end a chain.
"""

import math
import random
from contextlib import contextmanager

import numpy as np
import torch
from torch.nn import functional

from ding_lite.engine.interpreter import interpret
from ding_lite.engine.native.executable import Executable
from ding_lite.engine.recorder import Recorder

SIZES = [1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 33, 64, 67, 130]
MOST_ELEMENTS = 3000
SPECIAL = [math.inf, -math.inf, math.nan, 0.0, -0.0]
HUGE_AND_TINY = [3e38, -3e38, 1e19, -1e30, 2.0**24, 88.0, -104.0, 1e-20, -1e-30, 2e-38]
INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]

UNARY = [
    *(torch.neg, torch.abs, torch.relu, torch.floor, torch.sign, torch.clone),
    lambda x: x.clamp(-1, 2),
    lambda x: 1 - x,
    lambda x: x * 0.5,
    lambda x: x**2,
    lambda x: functional.leaky_relu(x, 0.25),
    lambda x: x.double().neg().to(x.dtype),
]
BINARY = [
    *(torch.add, torch.sub, torch.mul, torch.minimum, torch.maximum),
    lambda x, y: x / (y + 0.0),  # which zero a sum or a maximum gives is left open, and adding 0 makes both +0
]
COMPARISONS = [torch.eq, torch.ne, torch.lt, torch.le, torch.gt, torch.ge]
ON_INTEGERS = [
    *(torch.add, torch.sub, torch.mul, torch.minimum, torch.maximum, torch.bitwise_and, torch.bitwise_or),
    *COMPARISONS,
    lambda x, y: x // (y | 1),
    lambda x, y: x % (y | 1),
    lambda x, y: ~x + y.abs(),
    lambda x, y: -x * y.sign(),
]
ROUNDING = [
    *(torch.exp, torch.expm1, torch.log, torch.sqrt, torch.tanh, torch.sigmoid, torch.sin, torch.cos),
    *(functional.softplus, functional.silu),
    lambda x: functional.elu(x.where(x == x, 0)),  # torch's gradient at NaN depends on the element's place in a vector
    lambda x: x.abs() ** 1.5,
]
ROUNDING_ALONG_AN_AXIS = [torch.softmax, torch.log_softmax, torch.logsumexp, torch.mean]


class RandomProgram:
    """The same operations on each `run`, on the tensors in `inputs`. The first run makes those as it needs them."""

    def __init__(self, seed):
        self.seed = seed
        self.inputs = []
        self.has_gradients = seed % 3 == 0
        self._dtype = torch.float64 if seed % 7 == 0 else torch.float32
        self._specials = [0, 0.003, 0.1][seed // 3 % 3]  # their share of the numbers
        self._kinds = []  # for each input: "whole", "any", or the range of its integers

    def fill(self, draw):
        """Give the inputs the numbers of this `draw`."""
        for number, (tensor, kind) in enumerate(zip(self.inputs, self._kinds)):
            rng, shape = np.random.default_rng([self.seed, draw, number]), tuple(tensor.shape)
            if isinstance(kind, range):
                array = rng.integers(kind.start, kind.stop, shape)
            else:
                array = rng.integers(-4, 5, shape) if kind == "whole" else rng.normal(0, 3, shape)
                rare = SPECIAL if kind == "whole" else SPECIAL + HUGE_AND_TINY
                array = np.where(rng.random(shape) < self._specials, rng.choice(rare, shape), array)
            tensor.detach().numpy()[...] = array

    def run(self):
        self._rng = rng = random.Random(self.seed)
        self._inputs_used = 0
        self._rounded = []
        self._pool = [self._input(self._shape())]
        steps = [self._unary, self._binary, self._choice, self._view, self._join, self._reduction, self._product]
        steps += [self._gather, self._scatter, self._index, self._write, self._integers, self._rounding]
        steps += [self._convolution]
        steps += [] if self.has_gradients else [self._update] * 2
        steps = rng.sample(steps, rng.randint(2, len(steps)))  # so that some programs do few things many times
        for _ in range(rng.randint(3, 12)):
            x = self._pool[-1] if rng.random() < 0.6 else rng.choice(self._pool)
            result = rng.choice(steps)(x)
            if result.numel() <= 4 * MOST_ELEMENTS:
                self._pool.append(result)
        exact = [self._pool[-1], *(x for x in self._pool[1:-1] if rng.random() < 0.3)]
        results = {f"exact {number}": x for number, x in enumerate(exact)}
        results |= {f"rounded {number}": x for number, x in enumerate(self._rounded)}
        losses = [(x * self._input(x.shape, range(-2, 3))).sum() for x in results.values() if x.requires_grad]
        if losses:
            leaves = [x for x in self.inputs if x.requires_grad]
            gradients = torch.autograd.grad(losses, leaves, allow_unused=True)
            results |= {f"gradient {number}": x for number, x in enumerate(gradients) if x is not None}
        return results

    def _input(self, shape, kind="any", dtype=torch.int64):
        if self._inputs_used == len(self.inputs):
            is_real = not isinstance(kind, range)
            tensor = torch.zeros(tuple(shape), dtype=self._dtype if is_real else dtype)
            self.inputs.append(tensor.requires_grad_(is_real and self.has_gradients))
            self._kinds.append("whole" if is_real and self.has_gradients else kind)  # a gradient is a sum
        self._inputs_used += 1
        return self.inputs[self._inputs_used - 1]

    def _shape(self):
        while True:
            shape = [self._rng.choice(SIZES) for _ in range(self._rng.choice([1, 2, 2, 3, 3, 4]))]
            if math.prod(shape) <= MOST_ELEMENTS:
                return shape

    def _axis(self, x):
        return self._rng.randrange(-x.ndim, x.ndim)

    def _operand(self, shape, kind="any"):
        """A tensor of this shape, often transposed or with gaps: a new input, or part of an earlier result."""
        rng = self._rng
        order = rng.sample(range(len(shape)), len(shape)) if rng.random() < 0.4 else list(range(len(shape)))
        cuts = [(rng.choice([0, 0, 0, 1]), rng.choice([1, 1, 1, 1, 1, 2, 5])) for _ in shape]
        if math.prod(shape) * math.prod(step for _, step in cuts) > 4 * MOST_ELEMENTS:
            cuts = [(0, 1)] * len(shape)
        stored = [start + shape[axis] * step for axis, (start, step) in zip(order, cuts)]
        earlier = [x for x in self._pool if x.numel() >= math.prod(stored)]
        if earlier and rng.random() < 0.7:
            x = rng.choice(earlier).flatten()[-math.prod(stored) :].reshape(stored)
            x = whole(x) if kind == "whole" else x
        else:
            x = self._input(stored, kind)
        return x[tuple(slice(start, None, step) for start, step in cuts)].permute(np.argsort(order).tolist())

    def _broadcast_to(self, x, kind="any"):
        shape = [size if self._rng.random() < 0.7 else 1 for size in x.shape]
        return self._operand(shape[self._rng.choice([0, 0, 1]) :], kind)

    def _unary(self, x):
        for function in self._rng.choices(UNARY, k=self._rng.randint(1, 3)):
            x = function(x)
        return x

    def _binary(self, x):
        pair = self._rng.sample([x, self._broadcast_to(x)], 2)
        return self._rng.choice(BINARY[:-1] if self.has_gradients else BINARY)(*pair)

    def _choice(self, x):
        mask = self._rng.choice(COMPARISONS)(self._broadcast_to(x), self._rng.choice([x, 0, 1.5]))
        if self._rng.random() < 0.3:
            return x.masked_fill(~mask | (x > 2), self._rng.choice([*SPECIAL[3:], 3.0]))
        return torch.where(mask, x, self._broadcast_to(x))

    def _view(self, x, may_copy=True):
        rng = self._rng
        for _ in range(rng.randint(1, 3)):
            axis, how = self._axis(x), rng.randrange(7 if may_copy else 4)
            size = x.shape[axis]
            if how == 0:
                x = x.transpose(axis, self._axis(x))
            elif how == 1:
                start = rng.randrange(size)
                x = x.narrow(axis, start, rng.randint(1, size - start))
            elif how == 2:
                x = x.movedim(axis, 0)[rng.randrange(size) // 4 :: rng.choice([2, 3, 5])].movedim(0, axis)
            elif how == 3:
                x = x.select(axis, rng.randrange(-size, size)) if x.ndim > 1 else x[None]
            elif how == 4 and x.ndim < 5:
                x = x.unsqueeze(axis)
                x = x.expand([rng.choice([1, 2, 5]) if old == 1 else old for old in x.shape])
            else:
                rows = rng.choice([rows for rows in range(1, 68) if x.numel() % rows == 0])
                x = x.reshape(rows, -1)
        return x

    def _join(self, x):
        axis, shape = self._axis(x), list(x.shape)
        if self._rng.random() < 0.3 and x.ndim < 5:
            return torch.stack([x, self._operand(shape), x], axis)
        shape[axis] = self._rng.choice(SIZES[:9])
        return torch.cat(self._rng.sample([x, self._operand(shape)], 2), axis)

    def _reduction(self, x):
        rng = self._rng
        axes, how = rng.sample(range(x.ndim), rng.randint(1, x.ndim)), rng.randrange(7)
        keeps = len(axes) == x.ndim or rng.random() < 0.5
        if how < 2:
            return self._view(whole(x)).sum(-1, keepdim=True) if how else whole(x).sum(axes, keeps)
        if how < 4:
            return (torch.amax if how == 2 else torch.amin)(x, axes, keeps)
        if how == 4:
            return x.argmax(axes[0], keepdim=True).to(x.dtype)
        return ((x > 0).sum(axes, keeps) if how == 5 else (x > -4).all(axes, keeps)).to(x.dtype)

    def _product(self, x):
        rng = self._rng
        batch, (m, k, n) = rng.choice([[], [], [1], [3]]), rng.choices(SIZES, k=3)
        if x.ndim in (2, 3) and rng.random() < 0.5:
            left, (*batch, m, k) = whole(x), x.shape
        else:
            left = self._operand([*batch, m, k], "whole")
        if math.prod([*batch, max(m, k), n]) > 10 * MOST_ELEMENTS:
            n = 2
        right = self._operand([*rng.choice([batch, batch, []]), k, n], "whole")
        if not batch and rng.random() < 0.5:
            return functional.linear(left, right.T, self._operand([n], "whole"))
        return left @ right

    def _convolution(self, x):
        rng = self._rng
        groups, axes = rng.choice([1, 1, 2]), rng.choice([1, 2])
        batch, channels, filters = rng.choices([1, 2, 3], k=3)
        images = self._operand([batch, groups * channels, *rng.choices([5, 6, 9], k=axes)], "whole")
        weight = self._operand([groups * filters, channels, *rng.choices([1, 2, 3], k=axes)], "whole")
        bias = self._operand([groups * filters], "whole") if rng.random() < 0.7 else None
        stride, dilation = rng.choices([1, 2], k=2)
        convolve = functional.conv1d if axes == 1 else functional.conv2d
        # A padding's zero times an infinity is NaN in some of torch's routines, and skipped in others.
        padding = 0 if self.has_gradients and self._specials else rng.choice([0, 1])
        weight = weight.where(weight.abs() < math.inf, 0) if padding else weight
        return convolve(images, weight, bias, stride, padding, dilation, groups)

    def _gather(self, x):
        axis, shape = self._axis(x), [self._rng.choice([size, size, (size + 1) // 2]) for size in x.shape]
        shape[axis] = self._rng.choice(SIZES[:12])
        return x.gather(axis, self._input(shape, range(x.shape[axis])))

    def _scatter(self, x):
        axis, shape = self._axis(x), [self._rng.choice([size, size, (size + 1) // 2]) for size in x.shape]
        index = self._input(shape, range(x.shape[axis]))
        if self._rng.random() < 0.3:
            return x.scatter(axis, index, 2.0)
        if self._rng.random() < 0.3:  # with one index in each line, since torch leaves open which of two would win
            return x.scatter(axis, index.narrow(axis, 0, 1), self._operand(index.narrow(axis, 0, 1).shape))
        return whole(x).scatter_add(axis, index, self._operand(shape, "whole"))

    def _index(self, x):
        axis = self._rng.randrange(x.ndim)
        shape = self._rng.choice([[1], [5], [17], [2, 3]][: 3 if x.ndim > 3 else 4])
        index = self._input(shape, range(-x.shape[axis], x.shape[axis]))
        if axis == 0 and self._rng.random() < 0.5:
            return whole(x).index_put([index], self._operand([*shape, *x.shape[1:]], "whole"), accumulate=True)
        return x[(*[slice(None)] * axis, index)]

    def _write(self, x):
        """Change parts of `x`, which may be an input, and so of all that share its memory."""
        if self.has_gradients or 0 in x.stride():
            x = x.clone()
        for _ in range(self._rng.randint(1, 3)):
            part = self._view(x, may_copy=False) if self._rng.random() < 0.7 else x
            other = self._broadcast_to(part).clone()  # torch does not define a write that overlaps what it reads
            how = self._rng.randrange(3 if self.has_gradients else 6)
            if how < 3:
                (part.add_, part.sub_, part.copy_)[how](other)
            elif how == 3:
                part.mul_(other).clamp_(min=-3)
            elif how == 4:
                part.masked_fill_(other > 0, 1.0)
            else:
                part[self._input([1], range(-len(part), len(part)))] = 2.0
        return x

    def _update(self, x):
        """Replace all of an input, as an optimiser does, by a function of itself. Returns its old contents."""
        rng = self._rng
        reals = [each for each in self.inputs[: self._inputs_used] if each.is_floating_point() and each.ndim]
        state = rng.choice(reals)
        old = state.clone()
        shuffled = old.transpose(0, -1).reshape(old.shape)
        other = rng.choice([shuffled, old[:1], old.amax(), x.amin(), self._broadcast_to(old).clone()])
        state.copy_(rng.choice([other, old - other, 1 - old]))
        return old

    def _integers(self, x):
        rng = self._rng
        dtype = rng.choice(INTEGERS)
        limits = torch.iinfo(dtype)
        other = self._input(x.shape[-1:], rng.choice([range(limits.min, limits.max), range(3)]), dtype)
        own = x.detach().clamp(-1e9, 1e9).where(x == x, 0).long().to(rng.choice(INTEGERS))
        result = rng.choice(ON_INTEGERS)(*rng.sample([own, other], 2))
        if rng.random() < 0.4:
            result = rng.choice([torch.sum, torch.amax, torch.amin])(result, self._axis(result), keepdim=True)
        return whole(result.to(x.dtype)) if self.has_gradients else result.to(x.dtype)

    def _rounding(self, x):
        if self._rng.random() < 0.5:
            self._rounded.append(self._view(self._rng.choice(ROUNDING)(whole(x) if self.has_gradients else x)))
        else:
            self._rounded.append(self._rng.choice(ROUNDING_ALONG_AN_AXIS)(whole(x), self._axis(x)))
        return x


def whole(x):
    """`x` with its finite numbers made whole and small."""
    finite = x.detach().clamp(-4, 4).floor() + (x - x.detach())  # the gradient passes straight through
    return torch.where(x.abs() < math.inf, finite, x)


@contextmanager
def denormals_flushed():
    """Torch and NumPy then take denormal numbers for 0, as the native code does."""
    assert torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


def recorded(function):
    """The `Program` of `function()`. There is no falling back to eager torch here: an obstacle fails the test."""
    with Recorder() as recorder:
        results = function()
    assert recorder.obstacle is None, recorder.obstacle
    return recorder.program(results)


def assert_all_readers_agree(seed, processors=(None,)):
    """Record the program on one draw of inputs, and compare its results and writes with torch's on another."""
    source = RandomProgram(seed)
    source.run()
    source.fill(0)
    program = recorded(source.run)

    def outcome(results):
        inputs = {f"exact input {number}": x for number, x in enumerate(source.inputs)}
        return {name: torch.as_tensor(x).detach().numpy().copy() for name, x in (results | inputs).items()}

    with denormals_flushed():
        source.fill(1)
        wanted = outcome(source.run())
        source.fill(1)
        _assert_same(outcome(interpret(program)), wanted, f"seed {seed}, the interpreter")
    for processor in processors:
        executable = Executable(program, processor=processor)
        for draw in 0, 1:  # the first leaves other numbers in every buffer
            source.fill(draw)
            with denormals_flushed():  # for the steps that it leaves to torch
                assert executable.run()
        _assert_same(outcome(executable.outputs), wanted, f"seed {seed}, native code for {processor}")


def _assert_same(found, wanted, reader):
    assert found.keys() == wanted.keys()
    for name, array in wanted.items():
        relative = absolute = 0.0
        if name.startswith("rounded"):
            relative, absolute = 2e-6, 1e-6
        elif name.startswith("gradient"):  # its terms may cancel, which leaves their rounding
            absolute = 2e-5 * np.abs(array[np.isfinite(array)]).max(initial=1)
        assert (found[name].shape, found[name].dtype) == (array.shape, array.dtype)
        np.testing.assert_allclose(found[name], array, relative, absolute, err_msg=f"{reader}: {name}")
