"""Small images and sounds, made without an imaging library."""

import base64
import io
import struct
import wave
import zlib

import numpy as np


def png(seed=0, width=40, height=30):
    pixels = np.random.default_rng(seed).integers(0, 256, (height, width * 3), np.uint8)
    rows = b"".join(b"\0" + row.tobytes() for row in pixels)
    header = struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    return png_of_chunks(header, rows)


def png_of_chunks(header, rows):
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"]
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def wav(seed=0, seconds=0.5, rate=22050):
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, rate, 0, "NONE", ""))
        writer.writeframes(
            np.random.default_rng(seed).integers(-9000, 9000, int(seconds * rate), "<i2").tobytes()
        )
    return file.getvalue()


def in_base64(data):
    return base64.b64encode(data).decode()


def data_url(data):
    return f"data:application/octet-stream;base64,{in_base64(data)}"


def image_part(url, **options):
    return {"type": "image_url", "image_url": {"url": str(url), **options}}
