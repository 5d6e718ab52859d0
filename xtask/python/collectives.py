"""Runs every kind of collective and checks every element of each result."""

from collections.abc import Callable, Iterable
from datetime import timedelta
from functools import partial

import torch
import torch.distributed as dist

from common import (
    BACKEND,
    DEVICE,
    RANK,
    WORLD_SIZE,
    barrier,
    normal,
    report,
    server_bytes,
    synchronize,
)

LARGE = (1 << 19) + 1002
EVERYONE = range(WORLD_SIZE)
NEXT, PREVIOUS = (RANK + 1) % WORLD_SIZE, (RANK - 1) % WORLD_SIZE


def data(rank: int, count: int = LARGE) -> torch.Tensor:
    """Whole numbers so small that any order of adding them is exact, in any type."""
    return (normal(count, rank) * 4).round().clamp(-8, 8)


def stacked(ranks: Iterable[int], count: int = LARGE) -> torch.Tensor:
    return torch.stack([data(rank, count) for rank in ranks])


def all_reduce(dtype: torch.dtype, count: int) -> bool:
    tensor = data(RANK, count).to(dtype)
    dist.all_reduce(tensor)
    return torch.equal(tensor, stacked(EVERYONE, count).sum(0).to(dtype))


def operation(op: dist.ReduceOp, reference: Callable[[torch.Tensor, int], torch.Tensor]) -> bool:
    tensor = data(RANK)
    dist.all_reduce(tensor, op)
    return torch.equal(tensor, reference(stacked(EVERYONE), 0))


def broadcast() -> bool:
    tensor = data(RANK)
    dist.broadcast(tensor, src=1)
    return torch.equal(tensor, data(1))


def reduce() -> bool:
    tensor = data(RANK)
    dist.reduce(tensor, dst=1)
    return RANK != 1 or torch.equal(tensor, stacked(EVERYONE).sum(0))


def all_gather() -> bool:
    gathered = torch.empty(WORLD_SIZE * LARGE, device=DEVICE)
    dist.all_gather_into_tensor(gathered, data(RANK))
    return torch.equal(gathered, stacked(EVERYONE).flatten())


def pieces_for_this_rank() -> torch.Tensor:
    return stacked(EVERYONE, WORLD_SIZE * LARGE).view(WORLD_SIZE, WORLD_SIZE, LARGE)[:, RANK]


def reduce_scatter() -> bool:
    piece = torch.empty(LARGE, device=DEVICE)
    dist.reduce_scatter_tensor(piece, data(RANK, WORLD_SIZE * LARGE))
    return torch.equal(piece, pieces_for_this_rank().sum(0))


def all_to_all() -> bool:
    received = torch.empty(WORLD_SIZE * LARGE, device=DEVICE)
    dist.all_to_all_single(received, data(RANK, WORLD_SIZE * LARGE))
    return torch.equal(received, pieces_for_this_rank().flatten())


def send_and_receive() -> bool:
    received = torch.empty(LARGE, device=DEVICE)
    transfers = [
        dist.P2POp(dist.isend, data(RANK), NEXT),
        dist.P2POp(dist.irecv, received, PREVIOUS),
    ]
    for work in dist.batch_isend_irecv(transfers):
        work.wait()
    return torch.equal(received, data(PREVIOUS))


def barrier_holds(store: dist.Store) -> bool:
    """The last rank looks for a second for ranks that have left a barrier it has not entered."""
    escaped = False
    if RANK == WORLD_SIZE - 1:
        try:
            store.wait(["left the barrier"], timedelta(seconds=1))
            escaped = True
        except dist.DistError:
            pass
    dist.barrier()
    synchronize()
    store.set("left the barrier", "yes")
    return not escaped


def several_groups() -> bool:
    """Overlapping groups take turns, each with other data."""
    memberships = [EVERYONE, EVERYONE[0::2], EVERYONE[1::2], EVERYONE[1:]]
    groups = [(ranks, dist.new_group(list(ranks))) for ranks in memberships]
    correct = True
    for turn, (ranks, group) in enumerate(groups * 2):
        if RANK in ranks:
            tensor = data(RANK) + turn
            dist.all_reduce(tensor, group=group)
            correct &= torch.equal(tensor, (stacked(ranks) + turn).sum(0))
    return correct


def main() -> None:
    store, _, _ = next(dist.rendezvous("env://"))
    dist.init_process_group(BACKEND, store=store, rank=RANK, world_size=WORLD_SIZE)
    checks: dict[str, Callable[[], bool]] = {}
    for count in (1, 1002):
        checks[f"sum of {count}"] = partial(all_reduce, torch.float32, count)
    for name in ("float32", "float64", "float16", "bfloat16", "int8", "int32", "int64"):
        checks[f"sum of {name}"] = partial(all_reduce, getattr(torch, name), LARGE)
    checks |= {
        "average": partial(operation, dist.ReduceOp.AVG, torch.mean),
        "product": partial(operation, dist.ReduceOp.PRODUCT, torch.prod),
        "maximum": partial(operation, dist.ReduceOp.MAX, torch.amax),
        "minimum": partial(operation, dist.ReduceOp.MIN, torch.amin),
        "broadcast": broadcast,
        "reduce": reduce,
        "all-gather": all_gather,
        "reduce-scatter": reduce_scatter,
        "all-to-all": all_to_all,
        "send and receive": send_and_receive,
        "barrier": partial(barrier_holds, store),
        "several groups": several_groups,
    }

    results = []
    counted = server_bytes()
    for name, check in checks.items():
        print(name, flush=True)
        correct = check()
        barrier()
        before, counted = counted, server_bytes()
        counters = {"counted_bytes": counted - before, "proof_bytes": LARGE * WORLD_SIZE}
        results.append({"name": name, "correct": correct, **counters})
        barrier()
    report(results)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
