"""Has Triton compile the GEMMs of this folder for gfx950, and lists them in gemms.txt.

It needs no GPU: `pip install triton==3.9.0`, then `python make.py`.
"""

# Triton reads a kernel's annotations, so its run-time arguments have none.
# mypy: allow-untyped-defs, allow-incomplete-defs, allow-untyped-decorators

import os
from pathlib import Path
from typing import NamedTuple

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource


class Gemm(NamedTuple):
    """C = A B in f32. A's rows are contiguous, and each scale is for 32 values along K."""

    a: str
    b: str
    # The axis along which B is contiguous, and along which two e2m1 codes share a byte.
    b_along: str
    is_scaled: bool
    tile: tuple[int, int, int]
    mfma: int
    waves: int
    # Whether Triton may address memory through buffer resources, which is faster.
    buffers: bool = True
    # Whether each step adds to the tiles of pointers, or to their bases. Either can give the
    # shorter loop.
    moves_tiles: bool = False


GEMMS = {
    # The default tilings of Zellige's library.
    "mxfp8": Gemm("e4m3", "e4m3", "k", True, (256, 256, 128), 16, 8, moves_tiles=True),
    "mxfp8_mxfp4": Gemm("e4m3", "e2m1", "k", True, (256, 256, 128), 16, 8, moves_tiles=True),
    "mxfp4": Gemm("e2m1", "e2m1", "k", True, (256, 256, 256), 16, 8),
    "fp8": Gemm("e4m3", "e4m3", "k", False, (256, 256, 128), 16, 8, moves_tiles=True),
    "int8": Gemm("i8", "i8", "k", False, (256, 256, 128), 16, 8),
    "bf16": Gemm("bf16", "bf16", "k", False, (256, 256, 64), 16, 8),
    # The other MFMA shape, transposed reads, and global addresses.
    "mxfp8_32": Gemm("e5m2", "e4m3", "k", True, (128, 128, 128), 32, 4, buffers=False),
    "mxfp4_32": Gemm("e2m1", "e2m1", "k", True, (128, 128, 256), 32, 4),
    "mxfp4_mxfp8_32": Gemm("e2m1", "e5m2", "k", True, (64, 64, 256), 32, 4),
    "mxfp8_transposed": Gemm("e4m3", "e5m2", "n", True, (64, 64, 256), 16, 4),
    "mxfp4_transposed": Gemm("e2m1", "e2m1", "n", True, (64, 64, 256), 16, 4),
    "f16_transposed_32": Gemm("f16", "f16", "n", False, (64, 64, 64), 32, 4),
    "int8_transposed_32": Gemm("i8", "i8", "n", False, (64, 64, 128), 32, 4),
}

ELEMENTS = {
    "e2m1": "u8",
    "e4m3": "fp8e4nv",
    "e5m2": "fp8e5",
    "i8": "i8",
    "f16": "fp16",
    "bf16": "bf16",
}


@triton.jit
def gemm(
    a,
    b,
    a_scales,
    b_scales,
    c,
    m,
    n,
    k,
    A: tl.constexpr,
    B: tl.constexpr,
    B_ALONG_K: tl.constexpr,
    SCALED: tl.constexpr,
    MOVES_TILES: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
):
    A_PACK: tl.constexpr = 2 if A == "e2m1" else 1
    B_PACK: tl.constexpr = 2 if B == "e2m1" else 1
    rows = tl.program_id(0) * BM + tl.arange(0, BM)
    cols = tl.program_id(1) * BN + tl.arange(0, BN)

    # Rows past the end wrap around, as in Triton's tutorials, so that the loop needs no masks.
    a_pitch = tl.multiple_of(k // A_PACK, 16)
    a_at = (rows % m)[:, None] * a_pitch + tl.arange(0, BK // A_PACK)[None, :]
    if B_ALONG_K:
        b_step = BK // B_PACK
        b_pitch = tl.multiple_of(k // B_PACK, 16)
        b_at = (cols % n)[None, :] * b_pitch + tl.arange(0, BK // B_PACK)[:, None]
    else:
        b_pitch = tl.multiple_of(n // B_PACK, 16)
        b_step = BK * b_pitch
        b_cols = tl.program_id(1) * (BN // B_PACK) + tl.arange(0, BN // B_PACK)
        b_at = tl.arange(0, BK)[:, None] * b_pitch + (b_cols % b_pitch)[None, :]
    blocks, scale_pitch = tl.arange(0, BK // 32)[None, :], tl.multiple_of(k // 32, 4)
    a_scales_at = (rows % m)[:, None] * scale_pitch + blocks
    b_scales_at = (cols % n)[:, None] * scale_pitch + blocks
    if MOVES_TILES:
        a, b, a_at, b_at = a + a_at, b + b_at, 0, 0
        a_scales, a_scales_at = a_scales + a_scales_at, 0
        b_scales, b_scales_at = b_scales + b_scales_at, 0

    total = tl.zeros((BM, BN), tl.int32 if A == "i8" else tl.float32)
    for _ in range(k // BK):
        x, y = tl.load(a + a_at), tl.load(b + b_at)
        if SCALED:
            x_scales, y_scales = tl.load(a_scales + a_scales_at), tl.load(b_scales + b_scales_at)
            K_PACK: tl.constexpr = B_ALONG_K or B_PACK == 1
            total = tl.dot_scaled(x, x_scales, A, y, y_scales, B, total, rhs_k_pack=K_PACK)
        else:
            total = tl.dot(x, y, total, out_dtype=total.dtype)
        a += BK // A_PACK
        b += b_step
        a_scales += BK // 32
        b_scales += BK // 32
    is_inside = (rows < m)[:, None] & (cols < n)[None, :]
    tl.store(c + rows[:, None] * n + cols[None, :], total.to(tl.float32), is_inside)


def build(spec: Gemm) -> tuple[bytes, int]:
    """The code object, and the bytes of LDS that its launch must ask for."""
    pointers = {"a": ELEMENTS[spec.a], "b": ELEMENTS[spec.b]}
    pointers |= {"a_scales": "u8", "b_scales": "u8", "c": "fp32"}
    constants: dict[str, object] = {"A": spec.a, "B": spec.b, "B_ALONG_K": spec.b_along == "k"}
    constants |= {"SCALED": spec.is_scaled, "MOVES_TILES": spec.moves_tiles}
    constants |= dict(zip(("BM", "BN", "BK"), spec.tile, strict=True))
    signature = {name: f"*{element}" for name, element in pointers.items()}
    signature |= dict.fromkeys("mnk", "i32") | dict.fromkeys(constants, "constexpr")

    # What Triton's launcher would find: all but m is a multiple of 16, and tensors are small.
    aligned, small = ["tt.divisibility", 16], ["tt.pointer_range", 32]
    facts = {(index,): [aligned, small] if spec.buffers else [aligned] for index in range(5)}
    facts |= {(6,): [aligned], (7,): [aligned]}
    options = {"num_warps": spec.waves, "num_stages": 2, "matrix_instr_nonkdim": spec.mfma}
    kernel = triton.compile(
        ASTSource(gemm, signature, constants, facts),
        target=GPUTarget("hip", "gfx950", 64),
        options=options,
    )
    return kernel.asm["hsaco"], kernel.metadata.shared


def main() -> None:
    # Line tables would name this file by its absolute path.
    os.environ["TRITON_DISABLE_LINE_INFO"] = "1"
    folder = Path(__file__).parent
    lines = [
        f"# From make.py, with Triton {triton.__version__}: name a b b_along scaled m n k waves lds"
    ]
    for name, spec in GEMMS.items():
        code, lds = build(spec)
        (folder / f"{name}.hsaco").write_bytes(code)
        row = name, spec.a, spec.b, spec.b_along, int(spec.is_scaled), *spec.tile, spec.waves, lds
        lines.append(" ".join(map(str, row)))
    (folder / "gemms.txt").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
