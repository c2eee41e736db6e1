"""The file formats in which a program reaches a chip."""

from __future__ import annotations

import struct

_UF2_PAGE = 256
_UF2_HAS_FAMILY = 0x2000
BOOT2_BYTES = 256


def uf2(image: bytes, origin: int, family: int) -> bytes:
    starts = range(0, len(image), _UF2_PAGE)
    return b"".join(
        struct.pack(
            "<8I476sI",
            *(
                0x0A324655,
                0x9E5D5157,
                _UF2_HAS_FAMILY,
                origin + start,
                _UF2_PAGE,
                number,
                len(starts),
                family,
            ),
            image[start : start + _UF2_PAGE].ljust(_UF2_PAGE, b"\xff"),
            0x0AB16F30,
        )
        for number, start in enumerate(starts)
    )


def intel_hex(image: bytes, origin: int) -> str:
    def record(address: int, kind: int, data: bytes) -> str:
        body = struct.pack(">BHB", len(data), address & 0xFFFF, kind) + data
        return f":{body.hex().upper()}{-sum(body) & 255:02X}\n"

    lines, page, width = [], None, 8 if origin % 16 else 16
    for address in range(origin, origin + len(image), width):
        if page != (page := address >> 16):
            lines.append(record(0, 4, page.to_bytes(2, "big")))
        lines.append(record(address, 0, image[address - origin : address - origin + width]))
    return "".join([*lines, record(0, 1, b"")])


def boot2_checksum(code: bytes) -> bytes:
    """The CRC-32/MPEG-2 that the RP2040's boot ROM wants after the second stage."""
    crc = 0xFFFFFFFF
    for byte in code:
        crc ^= byte << 24
        for _ in range(8):
            crc = (crc << 1 ^ (0x04C11DB7 if crc >> 31 else 0)) & 0xFFFFFFFF
    return crc.to_bytes(4, "little")
