"""Calls the NCCL library in XTASK_NCCL, whichever release PyTorch has. A gloo group must exist."""

import ctypes
import os
from ctypes import byref, c_int, c_size_t, c_void_p

import torch
import torch.distributed as dist

from common import RANK, WORLD_SIZE

INT32 = 2
SUM = 0
SHRINK_DEFAULT = 0

# Its calls to its own functions must not reach PyTorch's copy.
LIBRARY = ctypes.CDLL(os.environ["XTASK_NCCL"], os.RTLD_DEEPBIND)
LIBRARY.ncclGetErrorString.restype = ctypes.c_char_p


class UniqueId(ctypes.Structure):
    _fields_ = (("internal", ctypes.c_ubyte * 128),)


def call(name: str, *arguments: object) -> None:
    status = LIBRARY[name](*arguments)
    if status != 0:
        raise RuntimeError(f"{name}: {LIBRARY.ncclGetErrorString(status).decode()}")


def release() -> str:
    code = c_int()
    call("ncclGetVersion", byref(code))
    return f"{code.value // 10000}.{code.value // 100 % 100}.{code.value % 100}"


class Communicator:
    """Its operations take tensors of int32, and run on PyTorch's current stream."""

    def __init__(self, handle: c_void_p, ranks: int) -> None:
        self.handle = handle
        self.ranks = ranks

    @classmethod
    def of_all_ranks(cls) -> "Communicator":
        unique, handle = UniqueId(), c_void_p()
        if RANK == 0:
            call("ncclGetUniqueId", byref(unique))
        shared = [bytes(unique)]
        dist.broadcast_object_list(shared)
        unique = UniqueId.from_buffer_copy(shared[0])
        call("ncclCommInitRank", byref(handle), WORLD_SIZE, unique, RANK)
        return cls(handle, WORLD_SIZE)

    def all_reduce(self, tensor: torch.Tensor) -> None:
        place, count = address(tensor), c_size_t(tensor.numel())
        call("ncclAllReduce", place, place, count, INT32, SUM, self.handle, stream())

    def all_gather(self, whole: torch.Tensor, part: torch.Tensor) -> None:
        count = c_size_t(part.numel())
        call("ncclAllGather", address(part), address(whole), count, INT32, self.handle, stream())

    def register(self, tensor: torch.Tensor) -> c_void_p:
        handle, size = c_void_p(), c_size_t(tensor.nbytes)
        call("ncclCommRegister", self.handle, address(tensor), size, byref(handle))
        return handle

    def deregister(self, handle: c_void_p) -> None:
        call("ncclCommDeregister", self.handle, handle)

    def without_last_rank(self) -> "Communicator":
        """All but that rank call this."""
        handle, last = c_void_p(), c_int(self.ranks - 1)
        call("ncclCommShrink", self.handle, byref(last), 1, byref(handle), None, SHRINK_DEFAULT)
        return Communicator(handle, self.ranks - 1)

    def abort(self) -> None:
        call("ncclCommAbort", self.handle)

    def destroy(self) -> None:
        call("ncclCommDestroy", self.handle)


def address(tensor: torch.Tensor) -> c_void_p:
    return c_void_p(tensor.data_ptr())


def stream() -> c_void_p:
    return c_void_p(torch.cuda.current_stream().cuda_stream)
