"""Runs PyTorch's operations for `zellige bench`, which embeds this file and talks over pipes.

A message is a line of JSON followed by raw bytes. A request names a method of `Server` under
"request", lists the sizes of the byte strings that follow under "payloads", and has the method's
arguments as its other fields. A reply is {"value": ..., "bytes": size} or {"error": text}. The
first reply comes unasked, and holds PyTorch's version.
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


def reply(value: object = None, payload: bytes | bytearray = b"") -> None:
    replies.write(json.dumps({"value": value, "bytes": len(payload)}).encode() + b"\n")
    replies.write(payload)
    replies.flush()


def refuse(error: Exception) -> None:
    replies.write(json.dumps({"error": f"{type(error).__name__}: {error}"}).encode() + b"\n")
    replies.flush()


try:
    import torch
except (ImportError, OSError) as error:
    refuse(error)
    sys.exit()

DTYPES = {
    "f32": torch.float32,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "e4m3": torch.float8_e4m3fn,
}


@dataclass
class Entrant:
    """A launch, and the output that it writes."""

    launch: Callable[[], object]
    out: torch.Tensor


def mm(a: torch.Tensor, b: torch.Tensor) -> Entrant:
    """a @ b.T, in the operands' type."""
    out, b_t = a.new_empty(len(a), len(b)), b.T
    return Entrant(lambda: torch.mm(a, b_t, out=out), out)


def scaled_mm(
    a: torch.Tensor, b: torch.Tensor, a_scales: torch.Tensor, b_scales: torch.Tensor
) -> Entrant:
    """a @ b.T for fp8 codes with row-major block scales, in bf16."""
    out = a.new_empty(len(a), len(b), dtype=torch.bfloat16)

    def for_cublas(codes: torch.Tensor, scales: torch.Tensor) -> torch.Tensor:
        # It wants 1x128 scales column-major, and 128x128 scales row-major.
        return scales.T.contiguous().T if len(scales) == len(codes) else scales

    operands = a, b.T, for_cublas(a, a_scales), for_cublas(b, b_scales).T
    return Entrant(lambda: torch._scaled_mm(*operands, out_dtype=torch.bfloat16, out=out), out)


OPERATIONS: dict[str, Callable[..., Entrant]] = {"mm": mm, "scaled_mm": scaled_mm}


def l2_flusher(size: int) -> Callable[[], None]:
    """Queues the overwriting of `size` bytes, by the driver's memset, as Zellige's side does."""
    memset = ctypes.CDLL("libcuda.so.1").cuMemsetD8Async
    memset.argtypes = [ctypes.c_uint64, ctypes.c_ubyte, ctypes.c_size_t, ctypes.c_void_p]
    # Unlike `empty`, `zeros` launches a kernel, which is sure to make the context current.
    buffer = torch.zeros(size, dtype=torch.uint8, device="cuda")
    stream = torch.cuda.current_stream().cuda_stream

    def flush() -> None:
        if status := memset(buffer.data_ptr(), 0, size, stream):
            raise RuntimeError(f"cuMemsetD8Async returned {status}")

    return flush


class HostEvent:
    """What stands for a CUDA event on the CPU."""

    def record(self) -> None:
        self.seconds = time.perf_counter()

    def elapsed_time(self, end: "HostEvent") -> float:
        return (end.seconds - self.seconds) * 1e3


class Server:
    """Each public method serves one request, and returns only when the device is idle."""

    def __init__(self) -> None:
        self.entrants: dict[int, Entrant] = {}
        self.ids = itertools.count()

    def open(self, device: str, flush_bytes: int) -> None:
        self.device = torch.device(device)
        self.is_gpu = self.device.type == "cuda"
        if self.is_gpu:
            torch.cuda.set_device(self.device)
            self.flush = l2_flusher(flush_bytes)
        else:
            self.flush = lambda: None
        reply()

    def load(self, *payloads: bytearray, operation: str, operands: list[dict[str, Any]]) -> None:
        tensors = [
            torch.frombuffer(payload, dtype=torch.uint8)
            .to(self.device)
            .view(DTYPES[operand["dtype"]])
            .view(operand["shape"])
            for payload, operand in zip(payloads, operands, strict=True)
        ]
        id = next(self.ids)
        self.entrants[id] = OPERATIONS[operation](*tensors)
        self._synchronize()
        reply(id)

    def result(self, id: int) -> None:
        entrant = self.entrants[id]
        entrant.out.fill_(torch.nan)
        entrant.launch()
        payload = bytearray(2 * entrant.out.numel())
        torch.frombuffer(payload, dtype=torch.bfloat16).copy_(entrant.out.flatten())
        self._synchronize()
        reply(payload=payload)

    def time(self, id: int, launches: int) -> None:
        launch = self.entrants[id].launch
        events = [(self._event(), self._event()) for _ in range(launches)]
        for start, end in events:
            self.flush()
            start.record()
            launch()
            end.record()
        self._synchronize()
        reply([start.elapsed_time(end) / 1e3 for start, end in events])

    def free(self, id: int) -> None:
        del self.entrants[id]
        reply()

    def _event(self) -> Any:
        return torch.cuda.Event(enable_timing=True) if self.is_gpu else HostEvent()

    def _synchronize(self) -> None:
        if self.is_gpu:
            torch.cuda.synchronize()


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

    server = Server()
    reply(torch.__version__)
    while line := requests.readline():
        arguments = json.loads(line)
        payloads = [read_payload(size) for size in arguments.pop("payloads")]
        try:
            getattr(server, arguments.pop("request"))(*payloads, **arguments)
        except Exception as error:  # noqa: BLE001 - a peer that lacks a mode is a result too.
            refuse(error)


if __name__ == "__main__":
    serve()
