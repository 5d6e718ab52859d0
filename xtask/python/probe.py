"""Prints what the checks will run on."""

import json
from importlib.util import find_spec

import torch

found = torch.cuda.is_available()
description = {
    "torch": torch.__version__,
    "gpu": torch.cuda.get_device_name(0) if found else None,
    "nccl": ".".join(map(str, torch.cuda.nccl.version())) if found else None,
    "peft": find_spec("peft") is not None,
    "deepspeed": find_spec("deepspeed") is not None,
}
print(json.dumps(description))
