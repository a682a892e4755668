"""Compiler options and hints that make this package's code faster."""

import contextlib
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental.layout import Layout, with_layout_constraint
from jax.typing import DTypeLike

CPU_OPTIONS = (
    # XLA stops at 256 bits even where there is AVX-512.
    ("xla_cpu_prefer_vector_width", 512),
    # Operations run in order, and so reuse their buffers early.
    ("xla_cpu_scheduler_type", "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"),
)

# Searching for a Triton kernel for each product triples the time to compile.
GPU_OPTIONS = (("xla_gpu_enable_triton_gemm", False),)

in_train_loop = jax.make_user_context(False)
"""Whether the train loop is being traced. It alone has `product_library`, and is never exported."""


def compiler_options(
    cpu: Mapping[str, Any] | None = None, gpu: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """The options for the backend in use, with those that are given for it."""
    options: tuple[tuple[str, Any], ...] = ()
    if jax.default_backend() == "cpu":
        options = (*CPU_OPTIONS, *(cpu or {}).items())
    elif jax.default_backend() == "gpu":
        options = (*GPU_OPTIONS, *(gpu or {}).items())
    return dict(options) if options and _accepted(options) else {}


@functools.cache
def cpu_flags() -> frozenset[str]:
    """Linux's words for the CPU, among them its instruction sets. Other systems give none."""
    with contextlib.suppress(OSError):
        return frozenset(Path("/proc/cpuinfo").read_text().split())
    return frozenset()


def eigen_pays(dtype: DTypeLike | None) -> bool:
    """Whether products in `dtype` run faster in Eigen than in YNNPACK, XLA's usual library."""
    return (
        jax.default_backend() == "cpu"
        and cpu_flags() & {"avx2", "avx512f"} == {"avx2"}
        and jnp.dtype(dtype) == jnp.float32
    )


def in_eigen(dtype: DTypeLike | None) -> bool:
    """Whether a product in `dtype` that is traced now will run in Eigen."""
    return in_train_loop.value and eigen_pays(dtype)


def product_library(dtype: DTypeLike | None) -> dict[str, str]:
    """The CPU's option that leaves products to Eigen, where that pays."""
    only_sums = {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_REDUCE"}
    return only_sums if eigen_pays(dtype) else {}


def products_may_round() -> bool:
    """Whether JAX's precision for matrix products is left at its default."""
    return jax.config.values["jax_default_matmul_precision"] in (None, "default")


def keeping_apart(threaded_loops: bool = True) -> dict[str, str]:
    """The CPU's option that lets `apart` act on loops, and that can keep each on one thread."""
    # The second pass compiles a tiny `while` as one kernel, and fails if that holds a barrier.
    skipped = ["cse_barrier_expander", "small-while-loop-hoisting"]
    skipped += [] if threaded_loops else ["cpu-parallel-task-assigner"]
    return {"xla_disable_hlo_passes": ",".join(skipped)}


def apart[Tree](tree: Tree) -> Tree:
    """On a CPU, keeps XLA from merging what makes these arrays with what reads them.

    XLA drops such barriers before it fuses loops, unless it is given `keeping_apart()`.
    """
    return jax.lax.optimization_barrier(tree) if jax.default_backend() == "cpu" else tree


def in_order(x: jax.Array) -> jax.Array:
    """On a CPU, has XLA lay `x` out row by row, and so do a transpose in the loop that makes it."""
    if jax.default_backend() != "cpu":
        return x
    if in_train_loop.value:
        return apart(with_layout_constraint(x, Layout(tuple(range(x.ndim)))))
    return apart(x.ravel()).reshape(x.shape)  # This is slower, but `jax.export` takes it.


@functools.cache
def _accepted(options: tuple[tuple[str, Any], ...]) -> bool:
    try:
        jax.jit(lambda: 0).lower().compile(dict(options))
    except jax.errors.JaxRuntimeError:  # XLA's options come and go between releases.
        return False
    return True
