"""Makes the codec's inputs. The arguments are the folder of dumps and the folder to fill."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float32]
Words: TypeAlias = NDArray[np.uint16]
# The largest value of a gradient, once a loss scaler has settled.
F16_PEAK = 2.0**14


def total(ranks: list[Floats], divisor: int = 1) -> Floats:
    """The left fold, of gradients that are divided as DistributedDataParallel does it."""
    return sum(rank * np.float32(1 / divisor) for rank in ranks)


def narrow(values: Floats, mantissa_bits: int = 7) -> Words:
    """Rounds to nearest even, and returns bf16."""
    bits, dropped = values.view(np.uint32), 23 - mantissa_bits
    rounded = (bits + (1 << dropped - 1) - 1 + (bits >> dropped & 1)) >> dropped << dropped
    return (rounded >> 16).astype(np.uint16)


def inputs(dump: Path) -> Iterator[tuple[str, Floats | Words]]:
    ranks = [np.fromfile(dump / f"rank{rank}.f32", np.float32) for rank in range(8)]
    plain = np.fromfile(dump / "plain.f32", np.float32)
    scale = 2.0 ** np.floor(np.log2(F16_PEAK / np.abs(plain).max()))
    halves = (plain * np.float32(scale)).astype(np.float16)
    yield "autocast.f32", ranks[0]
    yield "sum4.f32", total(ranks[:4])
    yield "sum8.f32", total(ranks)
    yield "gradient.bf16", narrow(ranks[0])
    yield "weights.bf16", np.fromfile(dump / "weights.bf16", np.uint16)
    yield "sixth.f32", total(ranks[:1], 6)
    yield "mean6.f32", total(ranks[:6], 6)
    yield "plain.f32", plain
    # CPUs are too slow at f16 to compute it. This is rounded as its last step would be.
    yield "gradient.f16", halves.view(np.uint16)
    yield "f16-autocast.f32", halves.astype(np.float32)
    yield "e8m3.bf16", narrow(total(ranks), 3)
    yield "e8m1.bf16", narrow(total(ranks), 1)


def main() -> None:
    dumps, folder = map(Path, sys.argv[1:])
    folder.mkdir(parents=True, exist_ok=True)
    for dump in sorted(path for path in dumps.iterdir() if path.is_dir()):
        for name, values in inputs(dump):
            values.tofile(folder / f"{dump.name}-{name}")


if __name__ == "__main__":
    main()
