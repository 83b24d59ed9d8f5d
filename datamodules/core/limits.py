"""Limits on the size of a user's input. They lie far above real use, to catch mistakes early."""

from datamodules.core.errors import InputError

LIMITS = {
    "bytes in a table": 4_000_000_000,
    "rows": 20_000_000,
    "columns": 10_000,
    "cells": 200_000_000,
    "categories in a column": 100_000,
    "inputs after encoding": 50_000,
    "classes": 1_000,
    "classes in masks": 255,
    "pixels in an image": 80_000_000,
    "bytes of YAML": 1_000_000,
    "levels of nesting": 16,
    "YAML values": 100_000,
    "planned trainings": 1_000_000,
}


def check_limit(what: str, count: int, where: object, advice: str = "") -> None:
    """Raise an InputError if `count` exceeds the limit on `what`. It names the input as `where`."""
    if count > LIMITS[what]:
        message = f"{where} has more than {LIMITS[what]:,} {what}, which is the limit. {advice}"
        raise InputError(message.strip())
