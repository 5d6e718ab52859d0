"""Times FSDP and the other collectives in one process, since starting one takes seconds."""

import argparse
import time
from pathlib import Path

import torch
import torch.distributed as dist

import fsdp
import other_collectives
from common import BACKEND, DEVICE, report, synchronize
from stopwatch import Stopwatch


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gate", type=Path, required=True, help="wait until this file exists")
    parser.add_argument("--link", type=int, required=True, help="bits per second")
    parser.add_argument("--fsdp-steps", type=int, default=0)
    parser.add_argument("--size", type=int, action="append", help="of the other collectives")
    parser.add_argument("--rounds", type=int, help="of each; by default as many as time allows")
    arguments = parser.parse_args()

    # Jobs get this far side by side, and then run one at a time.
    torch.zeros(1, device=DEVICE)
    model = fsdp.prepare() if arguments.fsdp_steps else None
    synchronize()
    print("waiting at the gate", flush=True)
    while not arguments.gate.exists():
        time.sleep(0.05)

    dist.init_process_group(BACKEND)
    stopwatch = Stopwatch()
    result: dict[str, object] = {}
    if model is not None:
        result["fsdp"] = fsdp.measure(model, stopwatch, arguments.fsdp_steps)
    if arguments.size:
        result["collectives"] = other_collectives.measure(
            arguments.size, arguments.link, arguments.rounds, stopwatch
        )
    report(result)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
