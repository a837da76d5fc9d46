"""Real PNG files, and the images in what a model was sent."""

import random
import struct
import zlib
from base64 import b64encode


def png(seed, side=8):
    """Returns a square of noise, which has about 3 * side ** 2 bytes."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    noise = random.Random(seed)
    pixels = b"".join(b"\0" + noise.randbytes(3 * side) for _ in range(side))
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(pixels, 0)) + chunk(b"IEND", b"")


def data_url(data):
    return f"data:image/png;base64,{b64encode(data).decode()}"


def images_in(messages):
    blocks = [block for message in messages if isinstance(message["content"], list) for block in message["content"]]
    return [block["image_url"]["url"] for block in blocks if block["type"] == "image_url"]


def sent_images(requests):
    return sorted(images_in(request.body["messages"]) for request in requests)
