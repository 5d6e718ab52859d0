"""Times blosc2, ZipNN and pcodec on one thread, and prints rows as lib/codec's benchmark does."""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import blosc2
import numpy as np
import pcodec
import zipnn

SLICE = 1 << 20
MOST_PASSES = 5
# Seconds after which two passes will do.
PATIENCE = 0.15
NAMES = {".f32": "float32", ".bf16": "bfloat16", ".f16": "float16"}

Step = Callable[[Any], Any]


def peers(dtype: str, size: int) -> dict[str, tuple[Step, Step]]:
    """Each one's encoder and decoder. Neither copies more than its library does."""
    settings = {"codec": blosc2.Codec.ZSTD, "clevel": 1, "typesize": size, "nthreads": 1}
    huffman = zipnn.ZipNN(input_format="byte", bytearray_dtype=dtype, threads=1)
    # pcodec has no bf16. As f16 the values keep their order, which is what it models.
    floats, config = np.dtype(f"<f{size}"), pcodec.ChunkConfig()
    return {
        "blosc2": (
            lambda plain: blosc2.compress2(plain, filters=[blosc2.Filter.SHUFFLE], **settings),
            lambda code: blosc2.decompress2(code, nthreads=1),
        ),
        "ZipNN": (huffman.compress, huffman.decompress),
        "pcodec": (
            lambda plain: pcodec.standalone.simple_compress(np.frombuffer(plain, floats), config),
            pcodec.standalone.simple_decompress,
        ),
    }


def timed(step: Step, inputs: list[bytes]) -> tuple[float, list[bytes]]:
    """The sum of each input's best CPU time, and the outputs."""
    best, outputs, spent = [float("inf")] * len(inputs), [b""] * len(inputs), 0.0
    for passes in range(MOST_PASSES):
        if passes >= 2 and spent > PATIENCE:
            break
        for index, data in enumerate(inputs):
            # ZipNN reorders its input in place. The copy also gives each a warm cache.
            fresh = bytes(bytearray(data))
            start = time.process_time()
            output = step(fresh)
            seconds = time.process_time() - start
            best[index], spent = min(best[index], seconds), spent + seconds
            outputs[index] = bytes(output)
    return sum(best), outputs


def main() -> None:
    for path in map(Path, sys.argv[1:]):
        plain, size = path.read_bytes(), 4 if path.suffix == ".f32" else 2
        slices = [plain[at : at + SLICE] for at in range(0, len(plain), SLICE)]
        for name, (encode, decode) in peers(NAMES[path.suffix], size).items():
            encoding, codes = timed(encode, slices)
            decoding, back = timed(decode, codes)
            if back != slices:
                sys.exit(f"{path} came back changed from {name}")
            bits = 8 * size * sum(map(len, codes)) / len(plain)
            rates = f"{len(plain) / encoding / 1e9:.2f} {len(plain) / decoding / 1e9:.2f}"
            print(f"{path.name} {name} - {SLICE} {bits:.3f} {rates}", flush=True)


if __name__ == "__main__":
    main()
