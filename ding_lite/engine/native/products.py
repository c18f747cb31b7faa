"""Rewrites each matrix product into the form that suits its shapes and strides."""

import math

from ding_lite.engine.graph import Value

_FEWEST_LANES = 8  # along an axis that is worth computing in vectors
_LARGE = 2**21  # multiplications, from which several threads are faster than one
_MOST_IN_THE_CACHE = 2**18  # elements of the right factor, which our product reads again for every few rows


def arranged(product: Value, threads: int) -> Value:
    """A value equal to the matmul `product`, in which any matmul is torch's or has a right factor with dense rows."""
    left, right = product.inputs
    batch, m, k, n = *left.shape, right.shape[2]
    if math.prod((batch, m, k, n)) >= _LARGE and (threads > 1 or k * n > _MOST_IN_THE_CACHE):
        return Value("matmul", product.shape, product.dtype, product.inputs, "torch")
    if k == 1:
        return left * right
    rows, columns = left, _transposed(right)  # each along k
    is_thin = (n < _FEWEST_LANES and _has_dense_rows(rows)) or (m < _FEWEST_LANES and _has_dense_rows(columns))
    if is_thin and k >= _FEWEST_LANES:
        terms = _with_dense_rows(rows).reshape((batch, m, 1, k)) * _with_dense_rows(columns).reshape((batch, 1, n, k))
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
