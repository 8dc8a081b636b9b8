"""The exact kernel κ_S of a skeleton, by recursion (7)."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Literal, overload

import numpy as np
from numpy.typing import ArrayLike

from sim.mathematics.points import as_pairs, as_points, snap

if TYPE_CHECKING:
    from sim.mathematics.skeleton import Skeleton


@overload
def exact_kernel(
    s: "Skeleton", x: ArrayLike, y: ArrayLike | None = None, *, all_nodes: Literal[False] = False
) -> np.ndarray: ...
@overload
def exact_kernel(
    s: "Skeleton", x: ArrayLike, y: ArrayLike | None = None, *, all_nodes: Literal[True]
) -> dict[str, np.ndarray]: ...
def exact_kernel(
    s: "Skeleton", x: ArrayLike, y: ArrayLike | None = None, *, all_nodes: bool = False
) -> np.ndarray | dict[str, np.ndarray]:
    """Return κ_S between the points x and y."""
    first = as_points(s, x)
    second = first if y is None else as_points(s, y)
    kernels = _recursion(s, lambda i: snap(first[:, i] @ second[:, i].T, first.shape[2]))
    return dict(zip((node.name for node in s.nodes), kernels, strict=True)) if all_nodes else kernels[-1]


def exact_pairs(s: "Skeleton", pairs: ArrayLike) -> np.ndarray:
    """Return every hidden node's kernel, (hidden nodes, P), on pairs of shape (P, 2, n, d)."""
    both = as_pairs(s, pairs)
    return np.array(_recursion(s, lambda i: snap(np.vecdot(both[:, 0, i], both[:, 1, i]), both.shape[3])))


def _recursion(s: "Skeleton", products: Callable[[int], np.ndarray]) -> list[np.ndarray]:
    kernels = [products(i) for i in range(s.inputs)]
    for node, activation in zip(s.nodes, s.activations, strict=True):
        mean = sum(kernels[parent] for parent in node.parents) / len(node.parents)
        kernels.append(activation.unchecked_dual((1 - s.bias) * mean + s.bias))
    return kernels[s.inputs :]
