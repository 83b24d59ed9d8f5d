"""Chooses where a study trains: in this process, on local cores and GPUs, or on a Dask cluster."""

from importlib.metadata import version

from datamodules.core.errors import InputError
from study.commands.preparation import Prepared
from study.console import output
from study.scheduling.cluster import Cluster
from study.scheduling.workers import CpuBesideGpu, Workers, default_count, local_workers


def choose_workers(count: int | None, scheduler: str | None) -> int | str | None:
    """Check the two options, and return a number of workers, a Dask address, or None."""
    if count is not None and scheduler:
        raise InputError("Give either workers or a scheduler. A cluster brings its own workers.")
    if count is not None and count < 0:
        raise InputError(f"workers must be 0 or more, not {count}.")
    return scheduler or count


def open_workers(prepared: Prepared, workers: int | str | None) -> Workers:
    """Return the workers for the study's unfinished work. The caller must close them.

    Args:
        workers: A number of local processes, a Dask scheduler's address, or None for the default.
    """
    if not prepared.unfinished:
        return local_workers(0, gpus=0)
    if not isinstance(workers, str):
        gpus = usable_gpus(prepared)
        if workers is None and gpus and "cpu" in _devices(prepared):
            return CpuBesideGpu(gpus)
        return local_workers(default_count(gpus) if workers is None else workers, gpus)
    cluster = Cluster(workers)
    try:
        cluster.verify([load.planned.setup for load in prepared.unfinished])
        output.say(f"Workers at {workers}: {len(cluster.addresses()) or 'none yet; waiting'}.")
    except BaseException:
        cluster.close()
        raise
    return cluster


def _devices(prepared: Prepared) -> set[str]:
    return {load.planned.setup.network.device for load in prepared.unfinished}


def usable_gpus(prepared: Prepared) -> int:
    """Return the number of GPUs that the unfinished work can use."""
    devices = _devices(prepared)
    if devices <= {"cpu"} or ("cuda" not in devices and version("torch").endswith("+cpu")):
        return 0
    import torch  # It takes seconds, so the cases above do without it.

    from datamodules.core.devices import cuda_fault

    if not (fault := cuda_fault()):
        return torch.cuda.device_count()
    if "cuda" in devices:
        raise InputError(f"train.device=cuda, but {fault}. Use train.device=auto.")
    if torch.cuda.is_available():
        output.say(f"Training on the CPU, since {fault}.")
    return 0
