#!/usr/bin/env python3
"""Stands in for a Python with PyTorch: speaks the benchmark's protocol, and multiplies in loops.

MOCK_FAULT makes it misbehave.
"""

import json
import os
import struct
import sys

FAULT = os.environ.get("MOCK_FAULT")
SECONDS = 0.001


def send(payload=b"", **fields):
    sys.stdout.buffer.write(
        json.dumps({"bytes": len(payload), **fields}).encode() + b"\n" + payload
    )
    sys.stdout.buffer.flush()


def rows(operand, payload):
    values = [struct.unpack("<f", b"\0\0" + x)[0] for (x,) in struct.iter_unpack("2s", payload)]
    k = operand["shape"][1]
    return [values[start : start + k] for start in range(0, len(values), k)]


def element(a, b, row, column):
    if FAULT == "unwritten" and (row, column) == (17, 3):
        return float("nan")
    is_short = FAULT == "tile" and (row // 16, column // 16) == (1, 1)
    return sum(
        x * y for x, y in zip(a[row][is_short * 16 :], b[column][is_short * 16 :], strict=True)
    )


def to_bf16(value):
    (bits,) = struct.unpack("<I", struct.pack("<f", value))
    return struct.pack("<H", (bits + 0x8000) >> 16)


if FAULT == "import":
    sys.exit(send(error="No module named 'torch'"))
send(value="mock")
while line := sys.stdin.buffer.readline():
    request = json.loads(line)
    payloads = [sys.stdin.buffer.read(size) for size in request["payloads"]]
    match request:
        case {"request": "load", "operation": "mm", "operands": operands}:
            a, b = map(rows, operands, payloads)
            send(value=0)
        case {"request": "load"}:
            send(error="the mock has no fp8")
        case {"request": "result"}:
            product = (element(a, b, i, j) for i in range(len(a)) for j in range(len(b)))
            send(b"".join(map(to_bf16, product)))
        case {"request": "time"} if FAULT == "exit":
            sys.exit()
        case {"request": "time", "launches": launches}:
            send(value=[SECONDS] * launches)
        case _:
            send()
