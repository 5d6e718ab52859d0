"""Verifies one NCCL release through the plugin, and counts the bytes that it carried."""

import argparse
import time
from collections.abc import Callable
from functools import partial

import torch
import torch.distributed as dist

from common import (
    RANK,
    WORLD_SIZE,
    net_table_bytes,
    random_bits,
    report,
    server_bytes,
    sum_of_random_bits,
    synchronize,
)
from libnccl import Communicator, release

ELEMENTS = 1 << 22
BYTES = 4 * ELEMENTS
REPLAYS = 3


def trial(
    name: str, is_right: Callable[[], bool], counter: Callable[[], int], expected_bytes: int
) -> dict[str, object]:
    print(name, flush=True)
    dist.barrier()
    counted_before = counter()
    dist.barrier()
    correct = is_right()
    dist.barrier()
    return {
        "name": name,
        "correct": correct,
        "counted_bytes": counter() - counted_before,
        "proof_bytes": expected_bytes * 3 // 4,
    }


def all_reduce(communicator: Communicator, seed: int) -> bool:
    tensor = random_bits(ELEMENTS, seed + RANK)
    communicator.all_reduce(tensor)
    return torch.equal(tensor, sum_of_random_bits(ELEMENTS, seed, communicator.ranks))


def all_gather(communicator: Communicator) -> bool:
    expected = torch.cat([random_bits(ELEMENTS, rank) for rank in range(WORLD_SIZE)])
    whole = torch.zeros_like(expected)
    communicator.all_gather(whole, random_bits(ELEMENTS, RANK))
    return torch.equal(whole, expected)


def in_a_graph(communicator: Communicator) -> bool:
    tensor, graph = random_bits(ELEMENTS, RANK), torch.cuda.CUDAGraph()
    # NCCL's own threads call CUDA meanwhile.
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        communicator.all_reduce(tensor)
    verdicts = []
    for seed in range(100, 100 * (REPLAYS + 1), 100):
        tensor.copy_(random_bits(ELEMENTS, seed + RANK))
        graph.replay()
        verdicts.append(torch.equal(tensor, sum_of_random_bits(ELEMENTS, seed, WORLD_SIZE)))
    # NCCL does not close a communicator that a graph still holds.
    graph.reset()
    return all(verdicts)


def in_a_registered_buffer(communicator: Communicator) -> bool:
    tensor = random_bits(ELEMENTS, RANK)
    registration = communicator.register(tensor)
    communicator.all_reduce(tensor)
    synchronize()
    communicator.deregister(registration)
    return torch.equal(tensor, sum_of_random_bits(ELEMENTS, 0, WORLD_SIZE))


def after_a_shrink(communicator: Communicator) -> bool:
    if RANK == WORLD_SIZE - 1:
        return True
    smaller = communicator.without_last_rank()
    correct = all_reduce(smaller, 10)
    smaller.destroy()
    return correct


def in_a_new_communicator() -> bool:
    communicator = Communicator.of_all_ranks()
    correct = all_reduce(communicator, 20)
    communicator.destroy()
    return correct


def after_an_abort(communicator: Communicator) -> bool:
    """The last rank stays out of an all-reduce, so the others abort with requests in flight."""
    tensor = random_bits(ELEMENTS, RANK)
    if RANK != WORLD_SIZE - 1:
        communicator.all_reduce(tensor)
    time.sleep(1)
    dist.barrier()
    communicator.abort()
    synchronize()
    return in_a_new_communicator()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lifecycle", action="store_true", help="graphs, shrink, abort and so on")
    with_lifecycle = parser.parse_args().lifecycle

    dist.init_process_group("gloo")
    own, from_all = Communicator.of_all_ranks(), WORLD_SIZE * BYTES
    steps: list[tuple[str, Callable[[], bool], Callable[[], int], int]] = [
        ("all-reduce", partial(all_reduce, own, 0), server_bytes, from_all),
        ("all-gather", partial(all_gather, own), net_table_bytes, from_all - BYTES),
    ]
    if with_lifecycle:
        steps += [
            ("CUDA graph", partial(in_a_graph, own), server_bytes, REPLAYS * from_all),
            ("registered buffer", partial(in_a_registered_buffer, own), server_bytes, from_all),
            ("shrink", partial(after_a_shrink, own), server_bytes, from_all - BYTES),
            ("abort", partial(after_an_abort, own), server_bytes, from_all),
            ("re-initialisation", in_a_new_communicator, server_bytes, from_all),
        ]
    report({"release": release(), "trials": [trial(*step) for step in steps]})
    if not with_lifecycle:
        own.destroy()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
