"""Trains a transformer on real text with sharded bf16 parameters, deterministically."""

import hashlib
import os
from collections.abc import Callable

import torch
from torch import nn
from torch.distributed import fsdp
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from torch.distributed.tensor import DTensor
from torch.nn.attention import SDPBackend, sdpa_kernel

import llama
from common import DEVICE, RANK, WORLD_SIZE
from llama import Llama
from stopwatch import Stopwatch

# FSDP2 with gradients reduced in f32, unless the name says otherwise.
KINDS = ["fsdp", "fsdp-bf16", "lora", "hsdp", "fsdp1", "zero2", "zero3"]
LAYERS = 8
BATCH = 4
CONTEXT = 256
LEARNING_RATE = 3e-4
LORA_LEARNING_RATE = 3e-3
LORA_RANK = 8

Update = Callable[[torch.Tensor], None]
"""Takes a loss through the backward pass and the optimizer."""


def be_deterministic() -> None:
    """Before cuBLAS starts, which needs a fixed workspace for it."""
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    torch.use_deterministic_algorithms(True)
    torch.utils.deterministic.fill_uninitialized_memory = False


def batch(step: int) -> torch.Tensor:
    """Different on every rank."""
    return llama.passages(BATCH, CONTEXT + 1, seed=step * WORLD_SIZE + RANK).to(DEVICE)


def loss(model: nn.Module, tokens: torch.Tensor) -> torch.Tensor:
    # The one kernel that is deterministic on every GPU.
    with sdpa_kernel(SDPBackend.MATH):
        logits = model(tokens[:, :-1]).float()
    return nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())


def step(model: nn.Module, update: Update, tokens: torch.Tensor) -> torch.Tensor:
    value = loss(model, tokens)
    update(value)
    return value.detach()


def adamw(model: nn.Module, rate: float) -> Update:
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=rate)

    def update(loss: torch.Tensor) -> None:
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return update


def prepare(kinds: list[str]) -> dict[str, Llama]:
    """Does what needs no peer: loads the GPU's kernels, and makes the models."""
    if kinds:
        small = Llama(layers=1).to(DEVICE, torch.bfloat16)
        step(small, adamw(small, LEARNING_RATE), batch(0)).item()
    return {kind: build(kind).to(DEVICE) for kind in kinds}


def build(kind: str) -> Llama:
    # With a seed each, none finds another's weights in the cache.
    torch.manual_seed(KINDS.index(kind))
    model = Llama(LAYERS)
    if kind == "lora":
        import peft

        matrices = ["attention_in", "attention_out", "mlp_in", "mlp_out"]
        peft.inject_adapter_in_model(peft.LoraConfig(r=LORA_RANK, target_modules=matrices), model)
    return model


def shard(kind: str, model: Llama) -> nn.Module:
    reduced = torch.bfloat16 if kind == "fsdp-bf16" else torch.float32
    if kind == "fsdp1":
        return fsdp.FullyShardedDataParallel(
            model,
            auto_wrap_policy=ModuleWrapPolicy([llama.Layer]),
            mixed_precision=fsdp.MixedPrecision(param_dtype=torch.bfloat16, reduce_dtype=reduced),
            device_id=DEVICE,
        )
    if kind == "hsdp":
        names = ("replicate", "shard")
        mesh = init_device_mesh(DEVICE.type, (2, WORLD_SIZE // 2), mesh_dim_names=names)
    else:
        mesh = init_device_mesh(DEVICE.type, (WORLD_SIZE,))
    return shard_over(mesh, model, reduced)


def shard_over(mesh: DeviceMesh, model: Llama, reduced: torch.dtype = torch.float32) -> nn.Module:
    policy = fsdp.MixedPrecisionPolicy(param_dtype=torch.bfloat16, reduce_dtype=reduced)
    for module in [*model.layers, model]:
        fsdp.fully_shard(module, mesh=mesh, mp_policy=policy)
    return model


def zero(stage: int, model: Llama) -> tuple[nn.Module, Update]:
    import deepspeed

    config = {
        "train_micro_batch_size_per_gpu": BATCH,
        "bf16": {"enabled": True},
        # It would keep so small a model whole between the passes, as it cannot a large one.
        "zero_optimization": {"stage": stage, "stage3_max_reuse_distance": 0},
    }
    optimizer = torch.optim.AdamW(model.parameters(), lr=LEARNING_RATE)
    engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=config)

    def update(loss: torch.Tensor) -> None:
        engine.backward(loss)
        engine.step()

    return engine, update


def distribute(kind: str, whole: Llama) -> tuple[nn.Module, Update]:
    if kind.startswith("zero"):
        return zero(int(kind.removeprefix("zero")), whole)
    model = shard(kind, whole)
    return model, adamw(model, LORA_LEARNING_RATE if kind == "lora" else LEARNING_RATE)


def digest(model: nn.Module) -> str:
    """Of this rank's shards."""
    hasher = hashlib.sha256()
    for parameter in model.parameters():
        own = parameter.to_local() if isinstance(parameter, DTensor) else parameter
        # ZeRO-3 leaves the parameter itself empty.
        own = getattr(own, "ds_tensor", own)
        hasher.update(own.detach().flatten().cpu().view(torch.uint8).numpy())
    return hasher.hexdigest()


def measure(kind: str, whole: Llama, stopwatch: Stopwatch, timed_steps: int) -> dict[str, object]:
    parameters = sum(parameter.numel() for parameter in whole.parameters())
    model, update = distribute(kind, whole)

    losses, laps = [], []
    for index in range(1 + timed_steps):
        # The last step has the first one's text, so that their losses compare.
        tokens = batch(index % timed_steps)
        with stopwatch.lap() as lap:
            value = step(model, update, tokens)
        losses.append(value.item())
        laps.append(lap)
        print(f"{kind} step {index}: loss {losses[-1]:.4f}, {lap}", flush=True)
    return {
        "parameters": parameters,
        "losses": losses,
        # NCCL connects during the first step.
        "laps": [vars(lap) for lap in laps[1:]],
        "weights_sha256": digest(model),
    }
