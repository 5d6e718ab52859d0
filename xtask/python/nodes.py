"""All-reduces random bits, and trains under DDP, FSDP2 and HSDP, on nodes of several ranks."""

import argparse
import hashlib
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor
from torch.nn.parallel import DistributedDataParallel

import fsdp
from common import (
    BACKEND,
    DEVICE,
    ON_GPU,
    RANK,
    WORLD_SIZE,
    barrier,
    random_bits,
    report,
    server_bytes,
    sum_of_random_bits,
    synchronize,
    wait_at_gate,
)
from ddp import UNTIMED_STEPS, autocast_loss
from llama import Llama

ELEMENTS = 1 << 24


def digest(tensors: list[torch.Tensor]) -> str:
    parts = [each.to_local() if isinstance(each, DTensor) else each for each in tensors]
    joined = torch.cat([part.detach().flatten() for part in parts])
    return hashlib.sha256(joined.cpu().view(torch.uint8).numpy()).hexdigest()


def measure(name: str, steps: int, step: Callable[[int], float]) -> dict[str, object]:
    """`step` gives its loss."""
    barrier()
    counted_before = server_bytes()
    barrier()
    losses, seconds = [], []
    for index in range(steps):
        print(f"{name} step {index} begins", flush=True)
        start = time.perf_counter()
        losses.append(step(index))
        synchronize()
        seconds.append(time.perf_counter() - start)
    barrier()
    return {
        "losses": losses,
        "step_seconds": statistics.median(seconds[UNTIMED_STEPS:]),
        "server_bytes": server_bytes() - counted_before,
    }


def reduce_bits(steps: int) -> dict[str, object]:
    # Each step has new bits, which no cache can know.
    tensors = [random_bits(ELEMENTS, index * WORLD_SIZE + RANK) for index in range(steps)]

    def step(index: int) -> float:
        dist.all_reduce(tensors[index])
        return 0.0

    result = measure("bits", steps, step)
    correct = all(
        torch.equal(tensor, sum_of_random_bits(ELEMENTS, index * WORLD_SIZE, WORLD_SIZE))
        for index, tensor in enumerate(tensors)
    )
    return {**result, "correct": correct, "sha256": "", "node_bytes": steps * tensors[0].nbytes}


def shard(model: Llama, shape: tuple[int, ...]) -> nn.Module:
    names = ("replicate", "shard")[-len(shape) :]
    return fsdp.shard_over(init_device_mesh(DEVICE.type, shape, mesh_dim_names=names), model)


def train(name: str, model: nn.Module, steps: int) -> dict[str, object]:
    gradient_bytes = sum(4 * parameter.numel() for parameter in model.parameters())
    update = fsdp.adamw(model, fsdp.LEARNING_RATE)
    losses: list[float] = []

    def step(index: int) -> float:
        loss = autocast_loss(model, fsdp.batch(index))
        update(loss)
        losses.append(loss.item())
        return losses[-1]

    return {
        **measure(name, steps, step),
        "correct": losses[-1] < losses[0],
        "sha256": digest(list(model.parameters())),
        "node_bytes": steps * gradient_bytes,
    }


def claim_an_nvswitch() -> None:
    """NCCL offers CollNet's Direct algorithm only on nodes that have one."""
    gpu = torch.cuda.get_device_properties(DEVICE)
    bus = f"{gpu.pci_domain_id:04x}:{gpu.pci_bus_id:02x}:{gpu.pci_device_id:02x}.0"
    link = '<nvlink target="0000:f0:00.0" count="18" tclass="0x068000"/>'
    device = f'<pci busid="{bus}"><gpu>{link}</gpu></pci>'
    with tempfile.NamedTemporaryFile("w", suffix=".xml", delete=False) as file:
        file.write(f'<system version="1"><cpu numaid="0">{device}</cpu></system>\n')
    os.environ["NCCL_TOPO_FILE"] = file.name


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, required=True)
    parser.add_argument("--layers", type=int, required=True)
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--nvswitch", action="store_true")
    options = parser.parse_args()
    if options.nvswitch and ON_GPU:
        claim_an_nvswitch()

    fsdp.be_deterministic()
    # This loads the GPU's kernels.
    first = Llama(layers=1).to(DEVICE)
    fsdp.adamw(first, fsdp.LEARNING_RATE)(autocast_loss(first, fsdp.batch(0)))
    # With a seed each, none finds another's weights in the cache.
    models = []
    for seed in range(3):
        torch.manual_seed(seed)
        models.append(Llama(options.layers).to(DEVICE))
    wait_at_gate()
    # With the device, PyTorch would split HSDP's groups from the default one.
    dist.init_process_group(BACKEND, device_id=DEVICE if ON_GPU else None)
    wrappers: dict[str, Callable[[Llama], nn.Module]] = {
        "DDP": DistributedDataParallel,
        "FSDP2": partial(shard, shape=(WORLD_SIZE,)),
        "HSDP": partial(shard, shape=(options.nodes, WORLD_SIZE // options.nodes)),
    }
    results = {
        name: train(name, wrap(model), options.steps)
        for (name, wrap), model in zip(wrappers.items(), models, strict=True)
    }
    report({"bits": reduce_bits(options.steps), **results})
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
