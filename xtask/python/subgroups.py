"""Makes subgroups in each way that PyTorch offers, and asks the servers what each one sent them.

Given a `device_id`, PyTorch splits subgroups from the default group's communicator, and NCCL
denies CollNet to a split that spans all of its parent's nodes. `run` must prevent that.
With one rank on each node, only a group of all ranks is such a split.
"""

import argparse
from collections.abc import Callable
from functools import partial

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh

from common import BACKEND, DEVICE, ON_GPU, RANK, WORLD_SIZE, barrier, report, server_bytes

ELEMENTS = 1 << 21


def halves() -> dist.ProcessGroup:
    groups = [dist.new_group(list(range(first, WORLD_SIZE, 2))) for first in (0, 1)]
    return groups[RANK % 2]


def mesh_dimension(size: int) -> dist.ProcessGroup:
    # Without the override, a dimension that holds all ranks is the default group itself.
    mesh = init_device_mesh(
        DEVICE.type,
        (size, WORLD_SIZE // size),
        mesh_dim_names=("data", "model"),
        backend_override={"data": BACKEND},
    )
    return mesh.get_group("data")


def unbound() -> dist.ProcessGroup:
    """PyTorch splits only while the default group is bound to a device."""
    dist.group.WORLD.bound_device_id = None
    return dist.new_group(device_id=DEVICE if ON_GPU else None)


def try_group(name: str, make: Callable[[], dist.ProcessGroup]) -> dict[str, object]:
    print(name, flush=True)
    group = make()
    ramp = torch.arange(ELEMENTS, device=DEVICE).remainder(1001).float()
    tensor = ramp * (RANK + 1)
    barrier()
    counted_before = server_bytes()
    barrier()
    dist.all_reduce(tensor, group=group)
    barrier()
    factor = sum(rank + 1 for rank in dist.get_process_group_ranks(group))
    result = {
        "name": name,
        "correct": torch.equal(tensor, ramp * factor),
        "counted_bytes": server_bytes() - counted_before,
        "proof_bytes": tensor.nbytes * WORLD_SIZE * 3 // 4,
    }
    print(result, flush=True)
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device-id", action="store_true", help="bind the default group")
    bind = parser.parse_args().device_id

    dist.init_process_group(BACKEND, device_id=DEVICE if bind and ON_GPU else None)
    ways: dict[str, Callable[[], dist.ProcessGroup]] = {
        "default group": lambda: dist.group.WORLD,
        "new_group of half the nodes": halves,
        "new_group of all nodes": dist.new_group,
        "DeviceMesh dimension of half the nodes": partial(mesh_dimension, WORLD_SIZE // 2),
        "DeviceMesh dimension of all nodes": partial(mesh_dimension, WORLD_SIZE),
        "new_group of all nodes after clearing bound_device_id": unbound,
    }
    report([try_group(name, make) for name, make in ways.items()])
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
