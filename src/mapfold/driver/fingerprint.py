"""Digests of all that decides some stages' results, so that work is resumed only for the same job."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence

from mapfold.errors import InputError
from mapfold.plan.stages import PlannedStage
from mapfold.settings import Settings
from mapfold.task.digests import digest
from mapfold.version import VERSION


def side_file_versions(settings: Settings) -> dict[str, tuple[int, int]]:
    try:
        return {name: (os.stat(path).st_size, os.stat(path).st_mtime_ns) for name, path in settings.files.items()}
    except OSError as error:
        raise InputError(f"cannot read the side file {error.filename}: {error.strerror}") from None


def fingerprint(stages: Sequence[PlannedStage], settings: Settings) -> dict[str, str]:
    """Each key completes the sentence "... changed"."""
    side_files = side_file_versions(settings)
    options = (settings.split_size, settings.partitions, settings.seed, settings.limit, sorted(settings.config.items()))
    return {
        "the version of mapfold or Python": f"{VERSION} {sys.version}",
        "an option that affects the result": digest((options, sorted(settings.rules), settings.broadcast_size)),
        "the input": digest(([reading.splits for stage in stages for reading in stage.readings], side_files)),
        "the code": digest([(stage.program, stage.feeds) for stage in stages]),
    }
