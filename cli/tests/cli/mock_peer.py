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


def product(a, b):
    a, b = rows(*a), rows(*b)
    return b"".join(to_bf16(element(a, b, i, j)) for i in range(len(a)) for j in range(len(b)))


if FAULT == "import":
    sys.exit(send(error="No module named 'torch'", fatal=True))
send(value="mock")
tensors, results = {}, []
while line := sys.stdin.buffer.readline():
    request = json.loads(line)
    payload = sys.stdin.buffer.read(request["bytes"])
    match request:
        case {"request": "store", "name": name}:
            tensors[name] = request, payload
            send()
        case {"request": "load", "operation": "mm", "operands": [a, b]}:
            results.append(product(tensors[a], tensors[b]))
            send(value=len(results) - 1)
        case {"request": "load", "operation": "copy", "operands": [x], "options": {"rows": count}}:
            operand, payload = tensors[x]
            results.append(payload[: 2 * count * operand["shape"][1]])
            send(value=len(results) - 1)
        case {"request": "load", "operation": "dot_scaled"} if FAULT == "triton":
            sys.exit()
        case {"request": "load"}:
            send(error="the mock has no fp8")
        case {"request": "result", "id": id}:
            send(results[id])
        case {"request": "time", "id": id} if FAULT == "exit" and len(results[id]) == 2 * 8 * 8:
            sys.exit()
        case {"request": "time", "launches": launches}:
            send(value={"device": [SECONDS] * launches, "host": [SECONDS] * launches})
        case _:
            send()
