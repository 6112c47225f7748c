"""The body of a Prometheus remote-write request: a protobuf WriteRequest in a snappy block."""

import struct
from collections.abc import Iterable, Mapping

Samples = Iterable[tuple[float, float]]


def write_request(labels: Mapping[str, str], samples: Samples) -> bytes:
    """One series; `samples` are (Unix seconds, value)."""
    series = b"".join(
        _field(1, _field(1, name.encode()) + _field(2, value.encode()))
        for name, value in sorted(labels.items())
    ) + b"".join(
        _field(2, struct.pack("<BdB", 1 << 3 | 1, value, 2 << 3) + _varint(round(at * 1000)))
        for at, value in samples
    )
    message = _field(1, series)
    # Snappy allows a block that is a single literal, so no compression library is needed.
    return _varint(len(message)) + struct.pack("<BI", 63 << 2, len(message) - 1) + message


def _field(number: int, payload: bytes) -> bytes:
    return _varint(number << 3 | 2) + _varint(len(payload)) + payload


def _varint(number: int) -> bytes:
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)
