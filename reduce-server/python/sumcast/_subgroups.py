"""Has PyTorch make its subgroups as new communicators, so that they can use the servers.

Given a `device_id`, PyTorch splits them from the default group, and NCCL before 2.32.7 gives no
CollNet to a split that spans all of its parent's nodes.

`reduce-server run` installs this file as `sitecustomize`, so any Python 3 must be able to load it.
"""

# ruff: noqa: ANN401

import os
import sys
from collections import Counter
from typing import Any

_PACKAGE = "torch.distributed"
_SPLITS_GET_COLLNET = (2, 32, 7)


def install() -> None:
    if _PACKAGE in sys.modules:
        _patch()
    else:
        sys.meta_path.insert(0, _Finder())


class _Finder:
    """Patches PyTorch once it has been imported, and then steps aside."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        if name != _PACKAGE:
            return None
        import importlib.util

        sys.meta_path.remove(self)
        spec: Any = importlib.util.find_spec(name)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            execute = spec.loader.exec_module

            def exec_module(module: Any) -> None:
                spec.loader.exec_module = execute
                execute(module)
                _patch()

            spec.loader.exec_module = exec_module
        return spec


class _Vote:
    """A rank that splits would wait for ever for one that does not, and some may lack this file.

    So each rank that has it says so in the job's store. The first to need a verdict writes one for
    all, and nobody waits.
    """

    def __init__(self, store: Any, rank: int, ranks: int) -> None:
        self.store = store
        self.keys = [f"sumcast/{ranks}/{each}" for each in range(ranks)]
        self.verdict = b""
        self.hosts: Any = None
        store.set(self.keys[rank], os.environ.get("NCCL_HOSTID") or os.uname().nodename)

    def avoids_splits(self) -> bool:
        if not self.verdict:
            store, keys = self.store, self.keys
            is_wanted = (
                sys.modules["torch"].cuda.nccl.version()[:3] < _SPLITS_GET_COLLNET
                and store.check(keys)
                and store.get(keys[0]) != store.get(keys[-1])
            )
            self.verdict = store.compare_set(f"sumcast/{len(keys)}", "", str(is_wanted))
        return self.verdict == b"True"

    def spans_all_nodes(self, ranks: Any) -> bool:
        """With equally many ranks on each, since NCCL's set-up of CollNet may otherwise hang."""
        self.hosts = self.hosts or self.store.multi_get(self.keys)
        counts = Counter(self.hosts[rank] for rank in ranks)
        return len({counts[host] for host in self.hosts}) == 1


def _patch() -> None:
    c10d: Any = sys.modules.get(f"{_PACKAGE}.distributed_c10d")
    mesh: Any = sys.modules.get(f"{_PACKAGE}.device_mesh")
    if not hasattr(c10d, "_get_split_source") or hasattr(c10d, "_sumcast_vote"):
        return
    make_group, split_group = c10d._new_process_group_helper, getattr(mesh, "split_group", None)
    c10d._sumcast_vote = None

    def avoids_splits(*groups: Any) -> bool:
        vote = c10d._sumcast_vote
        return vote is not None and vote.avoids_splits() and any(map(vote.spans_all_nodes, groups))

    # Other libraries call it too, with PyTorch's names for its parameters.
    def make_unsplit(
        group_size: int,
        group_rank: int,
        global_ranks_in_group: Any,
        backend: Any,
        store: Any,
        *rest: Any,
        **options: Any,
    ) -> Any:
        def make() -> Any:
            return make_group(
                group_size, group_rank, global_ranks_in_group, backend, store, *rest, **options
            )

        if not c10d.is_initialized():
            is_nccl = "nccl" in str(backend) or backend == "undefined"
            splits = is_nccl and options.get("device_id") is not None and hasattr(store, "check")
            c10d._sumcast_vote = _Vote(store, group_rank, group_size) if splits else None
            return make()
        if not avoids_splits(global_ranks_in_group):
            return make()
        # PyTorch splits only while the default group is bound. The new group still gets the device.
        world = c10d._get_default_group()
        device, world.bound_device_id = world.bound_device_id, None
        try:
            return make()
        finally:
            world.bound_device_id = device

    def make_dimension(*arguments: Any, **options: Any) -> Any:
        """What a DeviceMesh does with no `device_id`. `new_group` would reorder unsorted ranks."""
        parts = options.get("split_ranks") or []
        is_plain = parts and all(part == sorted(part) for part in parts)
        is_of_world = options.get("parent_pg") is c10d._get_default_group()
        if not (is_plain and is_of_world and avoids_splits(*parts)):
            return split_group(*arguments, **options)  # type: ignore[misc]
        shared = {name: options.get(name) for name in ("timeout", "pg_options", "group_desc")}
        groups = [(part, c10d.new_group(part, **shared)) for part in parts]
        return next((group for part, group in groups if c10d.get_rank() in part), None)

    c10d._new_process_group_helper = make_unsplit
    if split_group is not None:
        mesh.split_group = make_dimension


def _run_the_users_own() -> None:
    """Python imports only the first `sitecustomize` on its path, so this one imports the next."""
    folder = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    own = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, own)


if __name__ == "sitecustomize":
    install()
    _run_the_users_own()
