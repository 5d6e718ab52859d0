"""Prints, as JSON, the NCCL that PyTorch would load. Importing PyTorch would take too long."""

from __future__ import annotations

import ctypes
import importlib.metadata
import importlib.util
import json
import re
import subprocess
from pathlib import Path


def find_nccl(torch: Path, gpu_library: Path) -> str | None:
    # The dynamic loader's own answer, so LD_PRELOAD, LD_LIBRARY_PATH and RPATH all count.
    listing = subprocess.run(["ldd", gpu_library], capture_output=True, text=True).stdout
    found = re.search(r"(/.*/lib[nr]ccl\.so\S*) \(0x", listing)
    if found:
        return found[1]
    # PyTorch falls back on its wheel's.
    wheel = torch.parent / "nvidia/nccl/lib/libnccl.so.2"
    return str(wheel) if wheel.is_file() else None


def describe() -> dict[str, object]:
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        return {}
    torch = Path(spec.origin).parent
    answer: dict[str, object] = {"torch": importlib.metadata.version("torch")}
    candidates = [torch / "lib/libtorch_cuda.so", torch / "lib/libtorch_hip.so"]
    gpu_library = next((path for path in candidates if path.is_file()), None)
    answer["has_gpu"] = gpu_library is not None
    library = gpu_library and find_nccl(torch, gpu_library)
    if library:
        code = ctypes.c_int()
        ctypes.CDLL(library).ncclGetVersion(ctypes.byref(code))
        answer["nccl"] = [library, code.value]
    return answer


print(json.dumps(describe()))
