"""Each lowered operation against torch: recorded on one set of numbers, and replayed on another."""

import ast
import inspect
import math
import random
from functools import wraps

import pytest
import torch
from torch import nn
from torch.nn import functional

from ding_lite.engine import lowering
from ding_lite.engine.recorder import Recorder, attention_in_steps
from ding_lite.engine.replay import NativeReplay


def in_place(change):
    def changed(x, y, index):
        change(copy := x.clone(), y, index)
        return copy

    return changed


def batch_norm(training, weight=True):
    def normed(x, y, index):
        mean, variance, gain = y[0].detach().clone(), y[1].detach().exp(), y[2] if weight else None
        return torch.cat([functional.batch_norm(x, mean, variance, gain, gain, training), mean[None], variance[None]])

    return normed


def attention(x, y, index):
    hidden = torch.zeros(6, 6).masked_fill(index[:, :1] == 0, -math.inf)  # some rows may look at nothing
    return functional.scaled_dot_product_attention(x[None, None], y[None, None], y[None, None], hidden)


# x and y are normal, (6, 4). index is (6, 4) too, from 0 to 3.
CASES = {
    "signs": lambda x, y, index: -x.abs() + y.sign() * y.floor() + x.detach().copysign(y.detach()),
    "arithmetic": lambda x, y, index: (1 - x.add(y, alpha=2).sub(y[0], alpha=3)) / (y * y + 1) * index,
    "powers": lambda x, y, index: (x.abs() + 1) ** 1.5 + 0.9**y + y**2 + y**3 + (y.square() + 1).rsqrt() + 2 / x.exp(),
    "roots and logs": lambda x, y, index: (x.abs() + 1).sqrt().log() + (index + 1).log() + (1e-6 * y).expm1() * 1e6,
    "waves": lambda x, y, index: x.sin() * y.cos(),
    "extremes": lambda x, y, index: torch.minimum(x, y) * torch.maximum(x, y[0]) + x.amax(0) + y.amin(1, True),
    "clamps": lambda x, y, index: x.clamp(-0.5, 0.5) + y.clamp(max=0.1) + y.clamp_min(0) + index.clamp(min=1),
    "blends": lambda x, y, index: x.lerp(y, 0.3) + x.lerp(y, y[0]) + torch.addcmul(x, y, y[:, :1], value=-2),
    "comparisons": lambda x, y, index: (
        (x < y) * 1 + (x <= 0) * 2 + (index >= 2) * 4 + (index > 1.5) * 8 + (index != 1) * 16
    ),
    "logic": lambda x, y, index: torch.stack(
        [(x > 0) & ~(y > 0) | (index == 1), (x > 0).logical_or(index).logical_and(y.relu()).logical_not()]
    ),
    "products of flags": lambda x, y, index: ((x > 0) * (y > 0) + (x > 1)).where(y > -1, x < 0),
    "all": lambda x, y, index: (x > -1).all(1) * 1 + (x > -9).all() * 2,
    "integers": lambda x, y, index: (index - 2) // 2 + (index - 2) % 3 * 10 + (index & 1) + (x * 3).long(),
    "choosing": lambda x, y, index: torch.where(x > 0, y, 2.0).masked_fill(index[0] == 1, -1e3),
    "sums": lambda x, y, index: x.sum() + x.sum(0) + y.mean(-1, keepdim=True) + (x > 0).sum() + y.logsumexp(0),
    "argmax": lambda x, y, index: x.argmax(1) + y.argmax() + (x * 0).argmax(-1),
    "filling": lambda x, y, index: x.clone().fill_(y[0, 0]) + y.detach().clone().fill_(2) + torch.ones_like(x),
    **{
        name: lambda x, y, index, name=name: getattr(functional, name)(3 * x) * y
        for name in (
            "relu",
            "tanh",
            "sigmoid",
            "softplus",
            "leaky_relu",
            "elu",
            "selu",
            "gelu",
            "silu",
            "relu6",
            "hardtanh",
        )
    },
    "steep softplus": lambda x, y, index: functional.softplus(40 * x, beta=3),
    "softplus that turns linear early": lambda x, y, index: functional.softplus(x, beta=2, threshold=0.5),
    "sloped and scaled": lambda x, y, index: (
        functional.leaky_relu(x, -0.3)
        + torch.ops.aten.elu(y, 0.5, 2, 3)
        + functional.gelu(y.detach(), approximate="tanh")
    ),
    "leaky relu in place": in_place(lambda x, y, index: functional.leaky_relu(x, 0.3, inplace=True)),
    "sums in another dtype": lambda x, y, index: (
        index.mean(0, dtype=torch.float32) + (3 * x.detach()).sum(0, dtype=torch.int32) + y.sum(dtype=torch.float64)
    ),
    "a sum into integers": lambda x, y, index: torch.sum(3 * x.detach(), 0, out=index[0].clone()),
    "all along no axis": lambda x, y, index: (x > 0).all(dim=()),
    "a real power of bytes": lambda x, y, index: (index * 50).to(torch.uint8) ** 2.0,
    "filling large integers": lambda x, y, index: (index + 2**40).masked_fill(x > 0, 2.5) - 2**40 * (x <= 0),
    "the sign of infinity": lambda x, y, index: x.detach().copysign(y.detach() * math.inf),
    "layer norm of one row": lambda x, y, index: functional.layer_norm(x[0], (4,), y[0], y[1]),
    "elu in place": in_place(lambda x, y, index: functional.elu(x, 0.5, inplace=True)),
    "softmax": lambda x, y, index: x.softmax(0) * y + x.masked_fill(index == 0, -1e30).log_softmax(-1).exp(),
    **{
        f"huber {reduction}": lambda x, y, index, how=reduction: functional.smooth_l1_loss(
            x, y, reduction=how, beta=0.7
        )
        for reduction in ("none", "mean", "sum")
    },
    "layer norm": lambda x, y, index: functional.layer_norm(x, (4,), y[0], y[1]) * y,
    "bare layer norm": lambda x, y, index: functional.layer_norm(x.view(2, 3, 4), (3, 4)),
    "batch norm": batch_norm(training=True),
    "bare batch norm": batch_norm(training=True, weight=False),
    "batch norm at rest": batch_norm(training=False),
    "linear": lambda x, y, index: (
        functional.linear(x, y, y[:, 0]) + x[:, :1] @ y[:, :1].T + x @ y[0] + x[0].dot(y[1]) + (row := x[1]).dot(row)
    ),
    "batched": lambda x, y, index: torch.baddbmm(y[0, :3], x.view(2, 3, 4), y.view(2, 4, 3)) @ y.view(2, 3, 4),
    "attention": attention,
    "convolution": lambda x, y, index: functional.conv2d(x.view(2, 1, 3, 4), y.view(6, 1, 2, 2), y[:, 0], (1, 2), 1),
    "grouped convolution with gaps": lambda x, y, index: functional.conv1d(
        x.view(1, 4, 6), y.view(6, 2, 2), dilation=2, groups=2
    ),
    "convolution of channels-last images": lambda x, y, index: (
        functional.conv2d(x.view(1, 4, 3, 2).permute(0, 3, 1, 2), y.view(3, 2, 2, 2)).relu().flatten(1)
    ),
    "convolution of fixed volumes": lambda x, y, index: functional.conv3d(
        x.detach().view(1, 2, 3, 4), y.view(3, 1, 2, 2, 2)
    ),
    "max pooling": lambda x, y, index: torch.cat(
        [
            functional.max_pool2d(x.detach().view(1, 1, 6, 4), 2).flatten(),
            functional.max_pool2d(y.detach().view(2, 4, 3), (2, 3), 1, 1, dilation=(2, 1)).flatten(),
            functional.max_pool2d(index[None].float(), 3, 2, 1, return_indices=True)[1].flatten(),
        ]
    ),
    "average pooling": lambda x, y, index: torch.cat(
        [
            functional.avg_pool2d(x.detach().view(1, 1, 6, 4), 3, 2, 1).flatten(),
            functional.avg_pool1d(y.detach()[None], 2).flatten(),
            functional.adaptive_avg_pool2d(y.detach()[None], (2, 4)).flatten(),
        ]
    ),
    "learnt slopes": lambda x, y, index: functional.prelu(x.detach(), y[0].detach()),
    "logs near 1": lambda x, y, index: (1e-6 * x).log1p() * 1e6 + y.abs().log1p() + index.log1p(),
    "joining after nothing": lambda x, y, index: torch.cat([y[:, :0], x], 1),
    "joining": lambda x, y, index: torch.stack([torch.cat([x, index, y[:, :0]], -1), torch.cat([y, x], 1)], 1),
    "slices": lambda x, y, index: x[1:4, -3:-1] * y[-1, 2:] + x[2, 1],
    "gather": lambda x, y, index: x.gather(1, index[:, :3]),
    "scatter": lambda x, y, index: x.scatter_add(1, index, y) + y.detach().scatter(0, index[:1], 1.5),
    "indexing": lambda x, y, index: x[index][:, 0] + y[:, index[0]],
    "writing to parts": in_place(lambda x, y, index: (x[:, 1].add_(y[:, 0]), x[2:4].mul_(2).T[0].copy_(y[0, :2]))),
    "writing through a transpose": in_place(lambda x, y, index: x.T.mul_(y.view(4, 6))),
}


def drawn(seed):
    generator = torch.Generator().manual_seed(seed)
    return *torch.randn(2, 6, 4, generator=generator), torch.randint(4, (6, 4), generator=generator)


def with_gradients(function, x, y, index):
    result = function(x, y, index)
    if not result.requires_grad:
        return {"result": result}
    total = (result * torch.arange(result.numel()).view_as(result).cos()).sum()
    by_x, by_y = torch.autograd.grad(total, [x, y], materialize_grads=True)
    return dict(result=result, by_x=by_x, by_y=by_y)


def replayed(function, new_inputs):
    """What a replay gives on the new inputs, and what torch does."""
    inputs = [each.clone().requires_grad_(each.is_floating_point()) for each in drawn(0)]
    with attention_in_steps(), Recorder() as recorder:
        results = with_gradients(function, *inputs)
    assert recorder.obstacle is None
    for tensor, new in zip(inputs, new_inputs):
        tensor.data.copy_(new)
    found = {name: torch.from_numpy(array) for name, array in NativeReplay(recorder.program(results))().items()}
    return found, with_gradients(function, *inputs)


@pytest.mark.parametrize("case", CASES)
def test_a_replay_on_new_numbers_gives_torchs_result_and_gradients(case):
    torch.testing.assert_close(*replayed(CASES[case], drawn(1)), rtol=1e-4, atol=1e-5)


def test_those_cases_cover_every_lowering(monkeypatch):
    used = set()
    for name, lower in lowering.LOWERINGS.items():
        spy = lambda *args, name=name, lower=lower, **kwargs: used.add(name) or lower(*args, **kwargs)  # noqa: E731
        monkeypatch.setitem(lowering.LOWERINGS, name, wraps(lower)(spy))
    for function in CASES.values():
        replayed(function, ())
    assert sorted(lowering.LOWERINGS.keys() - used) == []


def obstacle_to(function):
    inputs = drawn(0)
    with Recorder() as recorder:
        function(*inputs)
    return recorder.obstacle


@pytest.mark.filterwarnings("ignore:The reduce argument")
@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x, y, index: torch.addmm(x[:, :1], x, y.T, beta=2), "sets beta in addmm"),
        (lambda x, y, index: torch.baddbmm(x[0, 0], x[None], y.T[None], alpha=2), "sets alpha in baddbmm"),
        (lambda x, y, index: x.scatter(1, index, y, reduce="multiply"), "sets reduce in scatter"),
        (lambda x, y, index: x.gather(1, index, sparse_grad=True), "sets sparse_grad in gather"),
        (lambda x, y, index: index.div(2, rounding_mode="trunc"), "rounds a quotient"),
        (lambda x, y, index: index // 1.5, "rounds a quotient"),
        (lambda x, y, index: x.view(torch.int32) + 1, "bits as another dtype"),
        (lambda x, y, index: functional.conv_transpose1d(x[None], y[:, None]), "transposed convolution"),
        (lambda x, y, index: functional.max_pool2d(x[None], 3, ceil_mode=True), "sets ceil_mode"),
        (lambda x, y, index: functional.avg_pool2d(x[None], 3, 1, 1, count_include_pad=False), "count_include_pad"),
        (lambda x, y, index: functional.adaptive_avg_pool2d(x[None], 3), "uneven sizes"),
        (lambda x, y, index: x.to("meta"), "_to_copy"),
    ],
)
def test_an_argument_that_is_not_lowered_is_refused(function, words):
    assert words in obstacle_to(function)


def test_a_lowering_cannot_swallow_an_argument(monkeypatch):
    monkeypatch.setitem(lowering.LOWERINGS, "softplus", lambda x, beta, *rest, **others: x * beta)
    assert obstacle_to(lambda x, y, index: functional.softplus(x, 2)) is None
    assert "sets threshold in softplus" in obstacle_to(lambda x, y, index: functional.softplus(x, 2, 1))


def test_every_lowering_reads_every_parameter_that_it_takes():
    unread = []
    for node in ast.walk(ast.parse(inspect.getsource(lowering))):
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            read = {each.id for each in ast.walk(node) if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Load)}
            parameters = [each for each in ast.walk(node.args) if isinstance(each, ast.arg)]
            unread += [f"{each.arg}, line {each.lineno}" for each in parameters if each.arg not in read]
    assert unread == []


@pytest.mark.parametrize(
    "function",
    [
        torch.relu,
        torch.tanh,
        torch.sigmoid,
        torch.exp,
        nn.ELU(),
        nn.LeakyReLU(),
        nn.Softmax(1),
        nn.Softplus(),
        lambda x: x.clamp(-1, 1),
        lambda x: x.minimum(x[:1] * 0),
        lambda x: x.amin(0),
        lambda x: x.amax(1),
        lambda x: torch.ops.aten._safe_softmax(x[:, 2:3] * x, 1),
    ],
)
def test_nan_is_passed_on_so_that_the_optimisers_guard_sees_it(function):
    x, y, index = drawn(1)
    x[3, 2] = math.nan
    found, wanted = replayed(lambda x, y, index: function(x.detach()), (x, y, index))
    assert found["result"].isnan().any()
    torch.testing.assert_close(found, wanted, equal_nan=True)


def random_view(rng):
    steps = [rng.randrange(1000) for _ in range(rng.randint(1, 4))]

    def view(x):
        for step in steps:
            axis = step % x.ndim
            x = [
                lambda x=x, axis=axis: x.transpose(0, axis),
                lambda x=x, axis=axis, step=step: x.narrow(axis, step % x.shape[axis], 1),
                lambda x=x, axis=axis: x.narrow(axis, x.shape[axis] // 2, (x.shape[axis] + 1) // 2),
                lambda x=x: x[::2],
                lambda x=x, axis=axis: x.unsqueeze(axis),
                lambda x=x: x.view(-1)[1:] if x.is_contiguous() and x.numel() > 1 else x,
            ][step // 7 % 6]()
        return x

    return view


@pytest.mark.parametrize("seed", range(5))
def test_any_views_that_are_written_and_read_in_turn_hold_what_torchs_do(seed):
    rng = random.Random(seed)
    for _ in range(10):
        views = [random_view(rng) for _ in range(6)]

        def function(x, y, index, views=views):
            storage, reads = x.detach().view(2, 3, 4) * 1, []
            for written, read in zip(views[::2], views[1::2]):
                written(storage).mul_(2).add_(y.detach()[0, 0])
                reads.append((read(storage).expand(2, *read(storage).shape) + 0).flatten())
            return torch.cat([*reads, storage.flatten()])

        torch.testing.assert_close(*replayed(function, drawn(1)))
