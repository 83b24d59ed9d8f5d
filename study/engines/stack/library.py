"""Compiles and loads mlp.c. The structures mirror those at its top."""

import ctypes
import os
import shlex
import subprocess
from ctypes import c_float, c_int, c_void_p
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from study.dropout.maths import Masks

MASKS: dict[Masks, int] = {"off": 0, "bernoulli": 1, "relaxed": 2}

# No -ffast-math: a diverged network must keep its NaNs.
_FLAGS = "-O3 -march=native -ffp-contract=fast -fno-math-errno -fno-trapping-math -fopenmp-simd"


def _fields(kind: type, names: str) -> list[tuple[str, type]]:
    return [(name, kind) for name in names.split()]


class Stack(ctypes.Structure):
    _fields_ = (
        *_fields(c_int, "members layers free_outputs silu"),
        *_fields(c_void_p, "widths weights logits streams logistic"),
        ("temperature", c_float),
    )


class Batch(ctypes.Structure):
    _fields_ = (("rows", c_int), *_fields(c_void_p, "x values labels"))


class Adam(ctypes.Structure):
    _fields_ = (*_fields(c_float, "lr beta1 beta2 epsilon"), ("step", c_int))


class Step(ctypes.Structure):
    _fields_ = (
        *_fields(c_int, "masks samples"),
        *_fields(c_float, "kl_scale length_scale variance_floor clip lowest_logit highest_logit"),
        *_fields(Adam, "weight_adam logit_adam"),
        *_fields(c_void_p, "weight_moments logit_moments"),
    )


@cache
def load() -> ctypes.CDLL | str:
    """The library, or else why it cannot be built.

    It is built anew in each process, in about a second. A cached one could reach a machine that
    shares the home directory but not the processor.
    """
    compiler = shlex.split(os.environ.get("CC") or "cc")
    source = Path(__file__).with_name("mlp.c")
    try:
        with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            binary = str(Path(folder, "mlp.so"))
            command = [*compiler, *_FLAGS.split(), "-shared", "-fPIC", str(source), "-o", binary]
            subprocess.run([*command, "-lm"], check=True, capture_output=True, timeout=120)
            library = ctypes.CDLL(binary)
    except subprocess.CalledProcessError as error:
        said = error.stderr.decode(errors="replace").strip().partition("\n")[0][:200]
        return f"{compiler[0]} failed ({said or f'status {error.returncode}'})"
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"{compiler[0]} cannot be used ({getattr(error, 'strerror', None) or error})"
    stack, batch = ctypes.POINTER(Stack), ctypes.POINTER(Batch)
    library.predict.argtypes = (stack, batch, c_int, c_void_p)
    library.train_step.argtypes = (stack, ctypes.POINTER(Step), batch, batch)
    return library
