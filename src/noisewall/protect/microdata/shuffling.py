"""Shuffling, since the order of the records can give away what a method has hidden."""

from pathlib import Path
from typing import Any

import numpy as np

from noisewall.protect.microdata.output import Protected, Protection
from noisewall.protect.microdata.randomness import RandomChoices


def shuffle(data: Any, out: str | Path | None = None, *, seed: int | None = None) -> Protected:
    """Put the records in random order."""
    job = Protection.start(data, out)
    order = RandomChoices(seed).order(np.zeros(len(job.records), bool))
    return job.finish(job.records.frame[order], "shuffle", {}, {}, seed)
