"""Runs PyTorch's and Triton's operations for `zellige bench`, which embeds this file.

The one argument is a JSON object of the arguments of `Server`. Then come messages over pipes, each
a line of JSON followed by as many raw bytes as its field "bytes" says. A request names a method of
`Server` under "request", and has the method's arguments as its other fields. A reply is
{"value": ...} or {"error": text, "fatal": whether this process is of no more use}. The first reply
comes unasked, and holds the version of the library.
"""

import contextlib
import ctypes
import fcntl
import itertools
import json
import os
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

requests, replies = os.fdopen(0, "rb"), os.fdopen(os.dup(1), "wb")
# Whatever a library prints must stay out of the replies.
os.dup2(2, 1)


def reply(payload: bytes | bytearray = b"", **fields: object) -> None:
    replies.write(json.dumps({"bytes": len(payload), **fields}).encode() + b"\n")
    replies.write(payload)
    replies.flush()


def refuse(error: Exception, fatal: bool) -> None:
    reply(error=f"{type(error).__name__}: {error}", fatal=fatal)


try:
    import torch
except (ImportError, OSError) as error:
    refuse(error, fatal=True)
    sys.exit()

DTYPES = {
    "f32": torch.float32,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "e4m3": torch.float8_e4m3fn,
    "e5m2": torch.float8_e5m2,
    "e8m0": torch.uint8,
    "u8": torch.uint8,
}


@dataclass
class Entrant:
    """A launch, and the output that it writes."""

    launch: Callable[[], object]
    out: torch.Tensor

    def result(self) -> torch.Tensor:
        self.out.fill_(torch.nan)
        self.launch()
        return self.out


@dataclass
class Sampled:
    """A launch whose results are too large to send, and the rows and columns to send of each."""

    launch: Callable[[], list[torch.Tensor]]
    picks: list[dict[str, list[int]]]

    def result(self) -> torch.Tensor:
        pairs = zip(self.launch(), self.picks, strict=True)
        return torch.cat([out.flatten(0, -2)[at["rows"]][:, at["columns"]] for out, at in pairs])


def windows(pool: torch.Tensor, shape: list[int], stride: int) -> torch.Tensor:
    """The stack whose row i starts at i * stride of the pool, as `layer.rs` describes it."""
    rows = pool.as_strided((shape[0] * shape[1], shape[2]), (stride, 1))
    return rows.contiguous().view(shape)


def copy(x: torch.Tensor, rows: int) -> Entrant:
    """The first rows of x."""
    source = x[:rows]
    out = torch.empty_like(source)
    return Entrant(lambda: out.copy_(source), out)


def mm(a: torch.Tensor, b: torch.Tensor) -> Entrant:
    """a @ b.T, in the operands' type."""
    out, b_t = a.new_empty(len(a), len(b)), b.T
    return Entrant(lambda: torch.mm(a, b_t, out=out), out)


def scaled_mm(
    a: torch.Tensor,
    a_scales: torch.Tensor,
    b: torch.Tensor,
    b_scales: torch.Tensor,
    fast_accumulation: bool,
) -> Entrant:
    """a @ b.T for fp8 codes with row-major scales, in bf16. Their shapes select the mode."""
    out = a.new_empty(len(a), len(b), dtype=torch.bfloat16)

    def for_cublas(codes: torch.Tensor, scales: torch.Tensor) -> torch.Tensor:
        # It wants 1x128 scales column-major, and 128x128 scales row-major.
        return scales.T.contiguous().T if len(scales) == len(codes) else scales

    if a_scales.shape[1] == b_scales.shape[1] == 1:
        scales = a_scales, b_scales.view(1, -1)
    else:
        scales = for_cublas(a, a_scales), for_cublas(b, b_scales).T
    operands = a, b.T, *scales
    options = {"out_dtype": torch.bfloat16, "use_fast_accum": fast_accumulation, "out": out}
    return Entrant(lambda: torch._scaled_mm(*operands, **options), out)


def dot_scaled(
    a: torch.Tensor, a_scales: torch.Tensor, b: torch.Tensor, b_scales: torch.Tensor
) -> Entrant:
    """a @ b.T for MX codes with row-major scales, in bf16, by Triton."""
    import triton_mx

    out = a.new_empty(len(a), len(b), dtype=torch.bfloat16)
    return Entrant(triton_mx.launcher(a, a_scales, b, b_scales, out), out)


def large_copy(pool: torch.Tensor, layouts: list[Any], picks: list[Any]) -> Sampled:
    """All of a stack."""
    source = windows(pool, **layouts[0])
    out = torch.empty_like(source)
    return Sampled(lambda: [out.copy_(source)], picks)


def grouped_mm(
    *pools: torch.Tensor, layouts: list[Any], ends: list[int], picks: list[Any]
) -> Sampled:
    """The forward pass of x and w, and then dgrad and wgrad if there is a dy too."""
    stacks = [windows(pool, **layout) for pool, layout in zip(pools, layouts, strict=True)]
    x, w = stacks[0][0], stacks[1]
    products = [(x, w.mT)]
    for stack in stacks[2:]:
        dy = stack[0]
        products += [(dy, w), (dy.T, x)]
    offs = torch.tensor(ends, dtype=torch.int32, device=x.device)
    return Sampled(lambda: [torch._grouped_mm(a, b, offs=offs) for a, b in products], picks)


def attention(
    *matrices: torch.Tensor, shapes: list[list[int]], is_causal: bool, picks: list[Any]
) -> Sampled:
    """Attention on q, k and v as [batch, tokens, heads, size]; on a GPU, by its maker's kernel."""
    from torch.nn.attention import SDPBackend, sdpa_kernel

    q, k, v = (x.view(shape).transpose(1, 2) for x, shape in zip(matrices, shapes, strict=True))
    on_gpu = SDPBackend.FLASH_ATTENTION if torch.version.hip else SDPBackend.CUDNN_ATTENTION
    backend = on_gpu if q.is_cuda else SDPBackend.MATH

    def launch() -> list[torch.Tensor]:
        with sdpa_kernel(backend):
            out = torch.nn.functional.scaled_dot_product_attention(
                q, k, v, is_causal=is_causal, enable_gqa=q.size(1) != k.size(1)
            )
        return [out.transpose(1, 2)]

    return Sampled(launch, picks)


OPERATIONS: dict[str, Callable[..., Entrant | Sampled]] = {
    "large_copy": large_copy,
    "grouped_mm": grouped_mm,
    "attention": attention,
    "copy": copy,
    "mm": mm,
    "scaled_mm": scaled_mm,
    "dot_scaled": dot_scaled,
}


def find_device(name: str) -> torch.device:
    """PyTorch calls every GPU `cuda`, and each build of it drives those of one maker."""
    kind, _, ordinal = name.partition(":")
    if kind == "cpu":
        return torch.device("cpu")
    if not getattr(torch.version, kind):
        raise RuntimeError(f"PyTorch {torch.__version__} was not built for {kind.upper()}")
    return torch.device("cuda", int(ordinal))


def l2_flusher(write_bytes: int, read_bytes: int) -> Callable[[int], None]:
    """Queues a flush of the L2 cache, step for step as `stopwatch.rs` does."""
    if torch.version.hip:
        # PyTorch brings its own copy of HIP, which is found through the module that links it.
        memset = ctypes.CDLL(torch._C.__file__).hipMemsetD8Async
    else:
        memset = ctypes.CDLL("libcuda.so.1").cuMemsetD8Async
    memset.argtypes = [ctypes.c_uint64, ctypes.c_ubyte, ctypes.c_size_t, ctypes.c_void_p]
    # Unlike `empty`, `zeros` launches a kernel, which is sure to make the context current.
    written = torch.zeros(write_bytes, dtype=torch.uint8, device="cuda")
    read = torch.zeros(read_bytes // 4096, 1024, dtype=torch.float32, device="cuda")
    sums = read.new_empty(len(read))
    stream = torch.cuda.current_stream().cuda_stream

    def flush(writes: int) -> None:
        for _ in range(writes):
            if status := memset(written.data_ptr(), 0, write_bytes, stream):
                raise RuntimeError(f"{memset.__name__} returned {status}")
        if read_bytes:
            torch.sum(read, dim=1, out=sums)

    return flush


class HostEvent:
    """What stands for a CUDA event on the CPU."""

    def record(self) -> None:
        self.seconds = time.perf_counter()

    def elapsed_time(self, end: "HostEvent") -> float:
        return (end.seconds - self.seconds) * 1e3


class Server:
    """Each public method serves one request, and replies only when the device is idle."""

    def __init__(self, library: str, device: str, write_bytes: int, read_bytes: int) -> None:
        self.tensors: dict[str, torch.Tensor] = {}
        self.entrants: dict[int, Entrant | Sampled] = {}
        self.ids = itertools.count()
        self.device = find_device(device)
        self.is_gpu = self.device.type == "cuda"
        self.flush: Callable[[int], None] = lambda writes: None
        if self.is_gpu:
            torch.cuda.set_device(self.device)
            self.flush = l2_flusher(write_bytes, read_bytes)
        version = __import__(library).__version__
        if library == "triton":
            self._compile_ahead()
        self._synchronize()
        reply(value=version)

    def store(self, payload: bytearray, name: str, dtype: str, shape: list[int]) -> None:
        raw = torch.frombuffer(payload, dtype=torch.uint8).to(self.device)
        self.tensors[name] = raw.view(DTYPES[dtype]).view(shape)
        self._synchronize()
        reply()

    def load(self, operation: str, operands: list[str], options: dict[str, Any]) -> None:
        id = next(self.ids)
        tensors = [self.tensors[name] for name in operands]
        self.entrants[id] = OPERATIONS[operation](*tensors, **options)
        self._synchronize()
        reply(value=id)

    def result(self, id: int) -> None:
        out = self.entrants[id].result()
        payload = bytearray(2 * out.numel())
        torch.frombuffer(payload, dtype=torch.bfloat16).copy_(out.flatten())
        self._synchronize()
        reply(payload)

    def time(self, id: int, launches: int, flush_writes: int) -> None:
        launch = self.entrants[id].launch
        events = [(self._event(), self._event()) for _ in range(launches)]
        host = []
        launch()
        for start, end in events:
            began = time.perf_counter()
            self.flush(flush_writes)
            start.record()
            launch()
            end.record()
            host.append(time.perf_counter() - began)
        self._synchronize()
        device = [start.elapsed_time(end) / 1e3 for start, end in events]
        reply(value={"device": device, "host": host})

    def free(self, id: int) -> None:
        del self.entrants[id]
        reply()

    def forget(self) -> None:
        self.tensors.clear()
        reply()

    def _compile_ahead(self) -> None:
        """Compiles for mxfp8 and mxfp4, which takes seconds, while the command does other work."""
        for dtype, width in (torch.float8_e4m3fn, 256), (torch.uint8, 128):
            codes = torch.zeros(256, width, dtype=torch.uint8, device=self.device).view(dtype)
            scales = torch.zeros(256, 8, dtype=torch.uint8, device=self.device)
            # Whatever fails here will fail again in a row, which can report it.
            with contextlib.suppress(Exception):
                dot_scaled(codes, scales, codes, scales).launch()

    def _event(self) -> Any:
        return torch.cuda.Event(enable_timing=True) if self.is_gpu else HostEvent()

    def _synchronize(self) -> None:
        if self.is_gpu:
            torch.cuda.synchronize()

    def _has_lost_its_device(self) -> bool:
        """After a kernel's fault, every call to the GPU fails."""
        with contextlib.suppress(RuntimeError):
            self._synchronize()
            return False
        return True


def read_payload(size: int) -> bytearray:
    payload = bytearray(size)
    if requests.readinto(payload) != size:
        sys.exit("the request ended early")
    return payload


def serve() -> None:
    # Operands of hundreds of megabytes move faster through wider pipes, where there are any.
    with contextlib.suppress(AttributeError, OSError):
        for pipe in requests, replies:
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 1 << 20)

    try:
        server = Server(**json.loads(sys.argv[1]))
    except Exception as error:  # noqa: BLE001 - the command goes on without this library.
        refuse(error, fatal=True)
        return
    while line := requests.readline():
        arguments = json.loads(line)
        if size := arguments.pop("bytes"):
            arguments["payload"] = read_payload(size)
        try:
            getattr(server, arguments.pop("request"))(**arguments)
        except Exception as error:  # noqa: BLE001 - a peer that lacks a mode is a result too.
            refuse(error, fatal=server._has_lost_its_device())


if __name__ == "__main__":
    serve()
