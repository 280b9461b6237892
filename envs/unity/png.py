"""Decodes compressed observations: concatenated PNG files with three channels each."""

import io
import struct

from PIL import Image

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_RGB8_FORMAT = bytes([8, 2, 0, 0, 0])  # IHDR: 8 bits, truecolor, not interlaced


def read_size(data: bytes) -> tuple[int, int]:
    """Return the height and width of the first file."""
    if not data.startswith(_SIGNATURE) or len(data) < 24:
        raise ValueError("an image is not a PNG")
    width, height = struct.unpack_from(">II", data, 16)
    return height, width


def decode_files(data: bytes, height: int, width: int) -> list[bytes]:
    """Return the RGB bytes of each file."""
    files = []
    while data:
        if (size := read_size(data)) != (height, width):
            raise ValueError(f"a PNG is {size[0]}x{size[1]}, but its sensor is {height}x{width}")
        try:
            compressed, end = _read_idat(data)
            if data[24:29] == _RGB8_FORMAT:  # bypass Image.open, which doubles the cost of a small file
                image = Image.frombytes("RGB", (width, height), compressed, "zip", "RGB")
            else:
                image = Image.open(io.BytesIO(data[:end])).convert("RGB")
        except (OSError, SyntaxError, ValueError, struct.error) as error:
            raise ValueError(f"a PNG is corrupt ({error})") from None
        files.append(image.tobytes())
        data = data[end:]
    return files


def _read_idat(data: bytes) -> tuple[bytes, int]:
    """Return the IDAT data and the end offset of the first file."""
    chunks, offset, chunk_type = [], len(_SIGNATURE), b""
    while chunk_type != b"IEND":
        length, chunk_type = struct.unpack_from(">I4s", data, offset)
        if chunk_type == b"IDAT":
            chunks.append(data[offset + 8 : offset + 8 + length])
        offset += length + 12
    return b"".join(chunks), offset
