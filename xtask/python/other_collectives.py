"""Times and verifies the collectives other than all-reduce, on random bits or activations.

A size is that of a rank's larger buffer, as in nccl-tests. The elements are int32, whose sums wrap
and so are the same in any order. Each operation has new ones, or a cache would answer for it.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.distributed as dist

import llama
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
KINDS = ["all-gather", "reduce-scatter", "all-to-all", "broadcast", "send-receive"]

Source = Callable[[int, int], torch.Tensor]
"""Gives so many int32 for a seed, the same on whichever rank asks for them."""


@dataclass
class Collective:
    run: Callable[[torch.Tensor], object]
    """Takes the output."""
    expected: torch.Tensor


def random_bits(count: int, seed: int) -> torch.Tensor:
    generator = torch.Generator(DEVICE).manual_seed(seed)
    bits = torch.randint(256, (4 * count,), dtype=torch.uint8, device=DEVICE, generator=generator)
    return bits.view(torch.int32)


def hidden_states() -> torch.Tensor:
    """What a transformer's first layer makes of real text: a row of bf16 for each token."""
    torch.manual_seed(0)
    model = llama.Llama(layers=1).to(DEVICE, torch.bfloat16)
    tokens = llama.passages(32, 256, seed=0).to(DEVICE)
    with torch.no_grad():
        return model.layers[0](model.tokens(tokens)).flatten(0, 1)


def collective(kind: str, inputs: list[torch.Tensor]) -> Collective:
    own, before, after = inputs[RANK], (RANK - 1) % WORLD_SIZE, (RANK + 1) % WORLD_SIZE
    own_parts = [each.chunk(WORLD_SIZE)[RANK] for each in inputs]

    def send_receive(output: torch.Tensor) -> None:
        steps = [dist.P2POp(dist.isend, own, after), dist.P2POp(dist.irecv, output, before)]
        for work in dist.batch_isend_irecv(steps):
            work.wait()

    match kind:
        case "all-gather":
            return Collective(
                lambda output: dist.all_gather_into_tensor(output, own_parts[RANK]),
                torch.cat([each.chunk(WORLD_SIZE)[rank] for rank, each in enumerate(inputs)]),
            )
        case "reduce-scatter":
            return Collective(
                lambda output: dist.reduce_scatter_tensor(output, own),
                sum(own_parts[1:], own_parts[0]),
            )
        case "all-to-all":
            return Collective(
                lambda output: dist.all_to_all_single(output, own), torch.cat(own_parts)
            )
        case "broadcast":
            # The root has no output.
            return Collective(
                lambda output: dist.broadcast(own if RANK == 0 else output, src=0),
                torch.zeros_like(own) if RANK == 0 else inputs[0],
            )
    return Collective(send_receive, inputs[before])


def iterations_per_round(size: int, link: int) -> int:
    """Depends on nothing measured, so that a job and its baseline do the same."""
    seconds = max(8 * size / min(link, HIGHEST_RATE), WORLD_SIZE * TURN_SECONDS)
    return math.ceil(ROUND_SECONDS / seconds)


def has_enough(laps: list[Lap], size: int, rounds: int | None) -> bool:
    if rounds is not None:
        return len(laps) >= rounds
    least = 1 if size >= LARGE_BYTES else LEAST_ROUNDS
    return len(laps) >= least and sum(lap.seconds for lap in laps) >= CASE_SECONDS


class Timer:
    def __init__(self, link: int, rounds: int | None, stopwatch: Stopwatch) -> None:
        self.link, self.rounds, self.stopwatch = link, rounds, stopwatch
        self.seeds = itertools.count()

    def random_bits(self, sizes: list[int]) -> list[dict[str, object]]:
        return self.measure(KINDS, sizes, random_bits)

    def activations(self, hidden: torch.Tensor, size: int) -> list[dict[str, object]]:
        rows = hidden.view(torch.int32)
        dist.broadcast(rows, src=0)

        def shuffled(count: int, seed: int) -> torch.Tensor:
            generator = torch.Generator(DEVICE).manual_seed(seed)
            shape = (math.ceil(count / rows.shape[1]),)
            chosen = torch.randint(len(rows), shape, device=DEVICE, generator=generator)
            return rows[chosen].flatten()[:count]

        return self.measure(["all-to-all", "send-receive"], [size], shuffled)

    def measure(
        self, kinds: list[str], sizes: list[int], source: Source
    ) -> list[dict[str, object]]:
        # NCCL connects at the first use of each algorithm.
        for kind in kinds:
            self.run_round(kind, CONNECTING_BYTES, 1, source)

        cases: list[dict[str, object]] = []
        for size, kind in itertools.product(sizes, kinds):
            iterations = iterations_per_round(size, self.link)
            laps: list[Lap] = []
            wrong = 0
            while not has_enough(laps, size, self.rounds):
                lap, wrong_in_round = self.run_round(kind, size, iterations, source)
                laps.append(lap)
                wrong += wrong_in_round
            cases.append(
                {
                    "collective": kind,
                    "bytes": size,
                    "iterations": iterations,
                    "laps": [vars(lap) for lap in laps],
                    "wrong": wrong,
                }
            )
            print(cases[-1], flush=True)
        return cases

    def run_round(self, kind: str, size: int, iterations: int, source: Source) -> tuple[Lap, int]:
        """Runs them back to back. Also returns the number of wrong elements."""
        count = size // 4 // WORLD_SIZE * WORLD_SIZE
        operations = [
            collective(kind, [source(count, next(self.seeds)) for _ in range(WORLD_SIZE)])
            for _ in range(iterations)
        ]
        pairs = [(operation, torch.zeros_like(operation.expected)) for operation in operations]
        with self.stopwatch.lap() as lap:
            for operation, output in pairs:
                operation.run(output)
        return lap, int(sum((output != operation.expected).sum() for operation, output in pairs))
