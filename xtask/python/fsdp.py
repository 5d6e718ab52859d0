"""Trains a transformer with FSDP2: bf16 parameters, and gradients reduced in f32."""

import torch
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

from common import DEVICE, RANK, WORLD_SIZE
from llama import Llama
from stopwatch import Stopwatch

LAYERS = 8
BATCH = 4
CONTEXT = 256
# The text uses few of the vocabulary's words, so that a few steps lower the loss.
WORDS = 128
LEARNING_RATE = 3e-4


def batch(step: int) -> torch.Tensor:
    """Walks through the words in random strides of 1 or 2; different on every rank."""
    generator = torch.Generator().manual_seed(step * WORLD_SIZE + RANK)
    strides = torch.randint(1, 3, (BATCH, CONTEXT + 1), generator=generator)
    return (strides.cumsum(1) % WORDS).to(DEVICE)


def step(model: nn.Module, optimizer: torch.optim.Optimizer, tokens: torch.Tensor) -> torch.Tensor:
    logits = model(tokens[:, :-1]).float()
    loss = nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return loss.detach()


def prepare() -> Llama:
    """Does what needs no peer: loads the GPU's kernels, and makes the model."""
    small = Llama(layers=1).to(DEVICE, torch.bfloat16)
    step(small, torch.optim.AdamW(small.parameters()), batch(0)).item()
    torch.manual_seed(0)
    return Llama(LAYERS).to(DEVICE)


def measure(model: Llama, stopwatch: Stopwatch, timed_steps: int) -> dict[str, object]:
    parameters = sum(parameter.numel() for parameter in model.parameters())
    mesh = init_device_mesh(DEVICE.type, (WORLD_SIZE,))
    policy = MixedPrecisionPolicy(param_dtype=torch.bfloat16, reduce_dtype=torch.float32)
    for module in [*model.layers, model]:
        fully_shard(module, mesh=mesh, mp_policy=policy)
    optimizer = torch.optim.AdamW(model.parameters(), lr=LEARNING_RATE)

    losses, laps = [], []
    for index in range(1 + timed_steps):
        tokens = batch(index)
        with stopwatch.lap() as lap:
            loss = step(model, optimizer, tokens)
        losses.append(loss.item())
        laps.append(lap)
        print(f"fsdp step {index}: loss {losses[-1]:.4f}, {lap}", flush=True)
    # NCCL connects during the first step.
    return {"parameters": parameters, "losses": losses, "laps": [vars(lap) for lap in laps[1:]]}
