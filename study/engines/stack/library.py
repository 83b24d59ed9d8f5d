"""Compiles and loads mlp.c. The structures mirror those in it and in its headers."""

import ctypes
import hashlib
import os
import shlex
import subprocess
from contextlib import suppress
from ctypes import c_float, c_int, c_void_p
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from datamodules.core.downloads import cache_directory
from study.core.atomic import write_atomically
from study.dropout.maths import Masks

MASKS: dict[Masks, int] = {"off": 0, "bernoulli": 1, "relaxed": 2, "gaussian": 3}

# No -ffast-math: a diverged network must keep its NaNs.
_FLAGS = (
    "-O2 -ftree-vectorize -march=native -ffp-contract=fast -fno-math-errno -fno-trapping-math "
    "-fopenmp-simd"
)


def _fields(kind: type, names: str) -> list[tuple[str, type]]:
    return [(name, kind) for name in names.split()]


class Stack(ctypes.Structure):
    _fields_ = (
        *_fields(c_int, "members layers free_outputs silu inputs numbers frequencies"),
        *_fields(c_void_p, "widths weights logits streams normal"),
        *_fields(c_float, "temperature turns"),
    )


class Batches(ctypes.Structure):
    _fields_ = (*_fields(c_int, "rows count"), *_fields(c_void_p, "x values labels"))


class Adam(ctypes.Structure):
    _fields_ = (*_fields(c_float, "lr beta1 beta2 epsilon"), ("step", c_int))


class Noise(ctypes.Structure):
    _fields_ = (("student", c_int), *_fields(c_float, "least_dof variance_floor beta"))


class Steps(ctypes.Structure):
    _fields_ = (
        *_fields(c_int, "masks samples jackknife every rate_warmup_steps"),
        *_fields(c_float, "kl_scale length_scale frequency_precision clip"),
        *_fields(c_float, "lowest_logit highest_logit"),
        *_fields(c_float, "prior_weight shrinkage usual_rate"),
        ("noise", Noise),
        *_fields(Adam, "weight_adam logit_adam"),
        *_fields(c_void_p, "weight_moments logit_moments floors shares logit_path losses"),
    )


@cache
def load() -> ctypes.CDLL | str:
    """Return the compiled library, or else the reason why it cannot be built."""
    compiler = shlex.split(os.environ.get("CC") or "cc")
    try:
        library = _built([*compiler, *_FLAGS.split(), str(Path(__file__).with_name("mlp.c"))])
    except subprocess.CalledProcessError as error:
        said = error.stderr.decode(errors="replace").strip().partition("\n")[0][:200]
        return f"{compiler[0]} failed ({said or f'status {error.returncode}'})"
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"{compiler[0]} cannot be used ({getattr(error, 'strerror', None) or error})"
    stack, batches = ctypes.POINTER(Stack), ctypes.POINTER(Batches)
    library.predict.argtypes = (stack, batches, c_int, c_int, c_void_p)
    library.padded_weight_count.argtypes = (stack,)
    library.padded_weight_count.restype = ctypes.c_size_t
    library.train.argtypes = (stack, ctypes.POINTER(Steps), batches, batches)
    return library


def _built(command: list[str]) -> ctypes.CDLL:
    """Load the library from the cache, or build it, which takes seconds.

    Its name covers the preprocessor's output, whose macros name the compiler's version and the
    processor's features. So machines that share a home directory do not share a library.
    """

    def run(*more: str) -> bytes:
        return subprocess.run(
            [*command, *more], check=True, capture_output=True, timeout=120
        ).stdout

    digest = hashlib.sha256(_FLAGS.encode() + run("-E", "-P", "-dD")).hexdigest()[:24]
    cached = cache_directory() / "compiled" / f"mlp-{digest}.so"
    with suppress(OSError):
        return ctypes.CDLL(str(cached))
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        binary = Path(folder, "mlp.so")
        run("-shared", "-fPIC", "-o", str(binary), "-lm")
        with suppress(OSError):  # A cache that cannot be written only costs time.
            mine = cached.with_name(binary.parent.name)  # Other workers may be at it too.
            write_atomically(mine, binary.read_bytes())
            mine.replace(cached)
        return ctypes.CDLL(str(binary))
