"""The plain loop over `dot_scaled` that a user of Triton would write for a product in MX."""

# Triton reads a kernel's annotations, so its run-time arguments have none.
# mypy: allow-untyped-defs, allow-incomplete-defs, allow-untyped-decorators

from collections.abc import Callable

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

TILE_M, TILE_N, TILE_K = 128, 256, 128
WARPS, STAGES = 8, 2

# For each type of codes, Triton's name for it and the values in a byte.
CODES = {
    torch.float8_e4m3fn: ("e4m3", 1),
    torch.float8_e5m2: ("e5m2", 1),
    torch.uint8: ("e2m1", 2),
}


@triton.jit
def kernel(
    a,
    a_scales,
    b,
    b_scales,
    out,
    M,
    N,
    K,
    A_CODE: tl.constexpr,
    A_PACK: tl.constexpr,
    B_CODE: tl.constexpr,
    B_PACK: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
):
    # Tiles are walked in bands of 8 rows, so that neighbours share operands in L2.
    band = 8 * tl.cdiv(N, BN)
    first, place = tl.program_id(0) // band * 8, tl.program_id(0) % band
    height = min(tl.cdiv(M, BM) - first, 8)
    row, col = (first + place % height) * BM, place // height * BN
    rows, cols, blocks = row + tl.arange(0, BM), col + tl.arange(0, BN), tl.arange(0, BK // 32)
    total = tl.zeros((BM, BN), tl.float32)
    for k in range(0, K, BK):
        a_scale = tl.load(a_scales + (rows % M)[:, None] * (K // 32) + k // 32 + blocks[None, :])
        b_scale = tl.load(b_scales + (cols % N)[:, None] * (K // 32) + k // 32 + blocks[None, :])
        a_tile, b_tile = a.load([row, k // A_PACK]), b.load([col, k // B_PACK])
        total = tl.dot_scaled(a_tile, a_scale, A_CODE, b_tile.T, b_scale, B_CODE, total)
    is_inside = (rows < M)[:, None] & (cols < N)[None, :]
    tl.store(out + rows[:, None] * N + cols[None, :], total.to(tl.bfloat16), is_inside)


def launcher(
    a: torch.Tensor,
    a_scales: torch.Tensor,
    b: torch.Tensor,
    b_scales: torch.Tensor,
    out: torch.Tensor,
) -> Callable[[], object]:
    """What queues out = a @ b.T."""
    (a_code, a_pack), (b_code, b_pack) = CODES[a.dtype], CODES[b.dtype]
    m, n, k = len(a), len(b), a.shape[1] * a_pack
    if k % TILE_K:
        raise ValueError(f"K must be a multiple of {TILE_K}")
    a_tiles = TensorDescriptor.from_tensor(a, [TILE_M, TILE_K // a_pack])
    b_tiles = TensorDescriptor.from_tensor(b, [TILE_N, TILE_K // b_pack])
    arguments = a_tiles, a_scales, b_tiles, b_scales, out, m, n, k
    constants = a_code, a_pack, b_code, b_pack, TILE_M, TILE_N, TILE_K
    grid = (triton.cdiv(m, TILE_M) * triton.cdiv(n, TILE_N),)
    return lambda: kernel[grid](*arguments, *constants, num_warps=WARPS, num_stages=STAGES)
