"""Rewrites each matrix product into the form that suits its shapes and strides."""

import math

from ding_lite.engine.graph import Value

_FEWEST_LANES = 8  # along an axis that is worth computing in vectors
_LARGE = 2**21  # multiplications, from which several threads are faster than one


def arranged(product: Value, threads: int) -> Value:
    """A value equal to the matmul `product`, in which any matmul is torch's or has a right factor with dense rows."""
    left, right = product.inputs
    batch, m, k, n = *left.shape, right.shape[2]
    if threads > 1 and math.prod((batch, m, k, n)) >= _LARGE:
        return Value("matmul", product.shape, product.dtype, product.inputs, "torch")
    both_run_along_k = left.layout.strides[2] == right.layout.strides[1] == 1
    if k == 1 or (min(m, n) < _FEWEST_LANES <= k and both_run_along_k):
        terms = left.reshape((batch, m, 1, k)) * _transposed(right).reshape((batch, 1, n, k))
        return terms.reduce("sum", 3).reshape(product.shape)
    is_narrow = n < _FEWEST_LANES <= m
    copies_less_if_flipped = not _has_dense_rows(right) and _FEWEST_LANES <= m <= n // 4
    if is_narrow or copies_less_if_flipped:
        return _transposed(_transposed(right) @ _with_dense_rows(_transposed(left)))
    return left @ _with_dense_rows(right)


def _transposed(matrices: Value) -> Value:
    return matrices.transpose([0, 2, 1])


def _has_dense_rows(matrices: Value) -> bool:
    return matrices.shape[2] == 1 or matrices.layout.strides[2] == 1


def _with_dense_rows(matrices: Value) -> Value:
    return matrices if _has_dense_rows(matrices) else Value("copy", matrices.shape, matrices.dtype, (matrices,))
