"""Times and verifies the collectives other than all-reduce, on random bits.

A size is that of a rank's larger buffer, as in nccl-tests. The elements are int32, whose sums wrap
and so are the same in any order.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.distributed as dist

from common import DEVICE, RANK, WORLD_SIZE
from stopwatch import Lap, Stopwatch

CONNECTING_BYTES = 1 << 20
# Ranks take turns on the GPU, so a round must span many turns for its time to be steady.
TURN_SECONDS = 0.002
ROUND_SECONDS = 0.1
# What ranks that share a GPU may reach on any link, in bits per second.
HIGHEST_RATE = 20e9
# Rounds go on until a case has taken this long. Larger sizes may make do with one.
CASE_SECONDS = 0.5
LEAST_ROUNDS = 3
LARGE_BYTES = 64 << 20


@dataclass
class Collective:
    run: Callable[[torch.Tensor], object]
    """Takes the output."""
    expected: torch.Tensor


def random_bits(count: int, seed: int) -> torch.Tensor:
    """The same on whichever rank asks for them."""
    generator = torch.Generator(DEVICE).manual_seed(seed)
    bits = torch.randint(256, (4 * count,), dtype=torch.uint8, device=DEVICE, generator=generator)
    return bits.view(torch.int32)


def collectives(size: int) -> dict[str, Collective]:
    count = size // 4 // WORLD_SIZE * WORLD_SIZE
    inputs = [random_bits(count, seed=size + rank) for rank in range(WORLD_SIZE)]
    own, before, after = inputs[RANK], (RANK - 1) % WORLD_SIZE, (RANK + 1) % WORLD_SIZE
    own_parts = [each.chunk(WORLD_SIZE)[RANK] for each in inputs]

    def send_receive(output: torch.Tensor) -> None:
        steps = [dist.P2POp(dist.isend, own, after), dist.P2POp(dist.irecv, output, before)]
        for work in dist.batch_isend_irecv(steps):
            work.wait()

    return {
        "all-gather": Collective(
            lambda output: dist.all_gather_into_tensor(output, own_parts[RANK]),
            torch.cat([each.chunk(WORLD_SIZE)[rank] for rank, each in enumerate(inputs)]),
        ),
        "reduce-scatter": Collective(
            lambda output: dist.reduce_scatter_tensor(output, own),
            sum(own_parts[1:], own_parts[0]),
        ),
        "all-to-all": Collective(
            lambda output: dist.all_to_all_single(output, own), torch.cat(own_parts)
        ),
        # The root has no output.
        "broadcast": Collective(
            lambda output: dist.broadcast(own if RANK == 0 else output, src=0),
            torch.zeros_like(own) if RANK == 0 else inputs[0],
        ),
        "send-receive": Collective(send_receive, inputs[before]),
    }


def iterations_per_round(size: int, link: int) -> int:
    """Depends on nothing measured, so that a job and its baseline do the same."""
    seconds = max(8 * size / min(link, HIGHEST_RATE), WORLD_SIZE * TURN_SECONDS)
    return math.ceil(ROUND_SECONDS / seconds)


def run_round(collective: Collective, iterations: int, stopwatch: Stopwatch) -> tuple[Lap, int]:
    """Runs it back to back. Also returns the number of wrong elements."""
    outputs = [torch.zeros_like(collective.expected) for _ in range(iterations)]
    with stopwatch.lap() as lap:
        for output in outputs:
            collective.run(output)
    return lap, int(sum((output != collective.expected).sum() for output in outputs))


def has_enough(laps: list[Lap], size: int, rounds: int | None) -> bool:
    if rounds is not None:
        return len(laps) >= rounds
    least = 1 if size >= LARGE_BYTES else LEAST_ROUNDS
    return len(laps) >= least and sum(lap.seconds for lap in laps) >= CASE_SECONDS


def measure(
    sizes: list[int], link: int, rounds: int | None, stopwatch: Stopwatch
) -> list[dict[str, object]]:
    # NCCL connects at the first use of each algorithm.
    for collective in collectives(CONNECTING_BYTES).values():
        run_round(collective, 1, stopwatch)

    cases: list[dict[str, object]] = []
    for size in sizes:
        iterations = iterations_per_round(size, link)
        for name, collective in collectives(size).items():
            laps: list[Lap] = []
            wrong = 0
            while not has_enough(laps, size, rounds):
                lap, wrong_in_round = run_round(collective, iterations, stopwatch)
                laps.append(lap)
                wrong += wrong_in_round
            cases.append(
                {
                    "collective": name,
                    "bytes": size,
                    "iterations": iterations,
                    "laps": [vars(lap) for lap in laps],
                    "wrong": wrong,
                }
            )
            print(cases[-1], flush=True)
    return cases
