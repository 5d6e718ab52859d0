"""Times all-reduces of a transformer's real gradients, and its training steps under DDP."""

import argparse
import statistics

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.nn.parallel import DistributedDataParallel

import fsdp
import llama
from common import BACKEND, DEVICE, ON_GPU, RANK, WORLD_SIZE, report
from stopwatch import Stopwatch

# A rehearsal on the CPU only has to run.
LAYERS, PRETRAINING_STEPS = (fsdp.LAYERS, 100) if ON_GPU else (1, 1)
HELD_OUT_BATCHES = 16 if ON_GPU else 1
# DDP lays its buckets out anew, and PowerSGD starts, during the first steps.
UNTIMED_STEPS = 3
# A build of PyTorch with no NCCL refuses the bf16 hook.
HOOKS = ["none", "bf16", "powersgd"] if ON_GPU else ["none", "powersgd"]


def batch(seed: int, is_held_out: bool = False) -> torch.Tensor:
    """From the first nine tenths of the text, or from the last."""
    text, length = llama.text(), fsdp.CONTEXT + 1
    part = text[len(text) * 9 // 10 :] if is_held_out else text[: len(text) * 9 // 10]
    generator = torch.Generator().manual_seed(seed)
    starts = torch.randint(len(part) - length, (fsdp.BATCH, 1), generator=generator)
    return part[starts + torch.arange(length)].to(DEVICE)


def step(model: nn.Module, update: fsdp.Update, tokens: torch.Tensor) -> torch.Tensor:
    def outside_autocast(loss: torch.Tensor) -> None:
        with torch.autocast(DEVICE.type, enabled=False):
            update(loss)

    with torch.autocast(DEVICE.type, torch.bfloat16):
        return fsdp.step(model, outside_autocast, tokens)


def gradient(model: nn.Module, seed: int) -> torch.Tensor:
    """The same on whichever rank computes it."""
    model.zero_grad()
    step(model, torch.Tensor.backward, batch(seed))
    return torch.cat([each.grad.flatten() for each in model.parameters() if each.grad is not None])


def rounded(values: torch.Tensor, mantissa_bits: int | None) -> torch.Tensor:
    """To nearest even, as f32."""
    if mantissa_bits is None:
        return values.float()
    bits, dropped = values.float().view(torch.int32), 23 - mantissa_bits
    bits = bits + (1 << (dropped - 1)) - 1 + ((bits >> dropped) & 1)
    return (bits >> dropped << dropped).view(torch.float32)


def all_reduces(arguments: argparse.Namespace, stopwatch: Stopwatch) -> dict[str, object]:
    torch.manual_seed(0)
    model = llama.Llama(LAYERS).to(DEVICE)
    update = fsdp.adamw(model, fsdp.LEARNING_RATE)
    # Every rank does the same, so that this needs no network.
    for index in range(PRETRAINING_STEPS):
        step(model, update, batch(index))
    model.to(torch.bfloat16 if arguments.bf16 else torch.float32)

    seconds, differing, size = [], 0, 0
    for index in range(1 + arguments.all_reduces):
        seeds = [PRETRAINING_STEPS + index * WORLD_SIZE + rank for rank in range(WORLD_SIZE)]
        # As DDP does, before the sum.
        inputs = [gradient(model, seed) / WORLD_SIZE for seed in seeds]
        result = inputs[RANK].clone()
        with stopwatch.lap() as lap:
            dist.all_reduce(result)
        seconds.append(lap.seconds)
        size = result.nbytes

        def left_fold(bits: int | None, inputs: list[torch.Tensor] = inputs) -> torch.Tensor:
            terms = [rounded(each, bits) for each in inputs]
            return rounded(sum(terms[1:], terms[0]), bits).to(inputs[0].dtype)

        # A short last piece stays exact on any wire.
        is_right = (result == left_fold(arguments.mantissa)) | (result == left_fold(None))
        differing += int((~is_right).sum())
    # NCCL connects during the first.
    return {"bytes": size, "seconds": statistics.mean(seconds[1:]), "differing": differing}


def train(seed: int, hook: str, steps: int, stopwatch: Stopwatch) -> dict[str, object]:
    torch.manual_seed(seed)
    model = DistributedDataParallel(llama.Llama(LAYERS).to(DEVICE))
    if hook == "bf16":
        model.register_comm_hook(None, default_hooks.bf16_compress_hook)
    elif hook == "powersgd":
        state = powerSGD_hook.PowerSGDState(
            None, matrix_approximation_rank=4, start_powerSGD_iter=2
        )
        model.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    update, seconds = fsdp.adamw(model, fsdp.LEARNING_RATE), []
    for index in range(UNTIMED_STEPS + steps):
        tokens = batch((seed << 20) + index * WORLD_SIZE + RANK)
        with stopwatch.lap() as lap:
            step(model, update, tokens)
        seconds.append(lap.seconds)
    with torch.no_grad():
        batches = (batch(index, is_held_out=True) for index in range(HELD_OUT_BATCHES))
        losses = [step(model.module, lambda _: None, tokens).item() for tokens in batches]
    return {
        "hook": hook,
        "step_seconds": statistics.median(seconds[UNTIMED_STEPS:]),
        "held_out_loss": statistics.mean(losses),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--all-reduces", type=int, default=0)
    parser.add_argument("--bf16", action="store_true", help="a bf16 model, in place of autocast")
    parser.add_argument("--mantissa", type=int, help="expect the bits of this narrow wire")
    parser.add_argument("--steps", type=int, default=0, help="of each training")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--hooks", action="store_true", help="also train with PyTorch's hooks")
    arguments = parser.parse_args()

    fsdp.be_deterministic()
    dist.init_process_group(BACKEND)
    stopwatch = Stopwatch()
    hooks = HOOKS if arguments.hooks else ["none"]
    runs = [(seed, hook) for hook in hooks for seed in range(arguments.seeds) if arguments.steps]
    all_reduce = all_reduces(arguments, stopwatch) if arguments.all_reduces else None
    trainings = [train(seed, hook, arguments.steps, stopwatch) for seed, hook in runs]
    report({"all_reduce": all_reduce, "trainings": trainings})
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
