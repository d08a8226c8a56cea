"""What the coordinator does: add up the messages, and estimate as for any measurements."""

from dataclasses import replace
from pathlib import Path

from noisewall.errors import InputError, listing
from noisewall.io.locations import Location, locate
from noisewall.joint import layout
from noisewall.joint.folder import JointFolder
from noisewall.joint.holding import header_of
from noisewall.joint.messages import added, check_cancelled, read_message
from noisewall.releases.estimation.methods import check_method
from noisewall.releases.measurements.folder import check_empty, claimed
from noisewall.releases.measurements.store import FOLDER, Measurements
from noisewall.releases.verbs import Release, estimate


def release(
    folder: str | Path,
    out: str | Path,
    *,
    method: str | None = None,
    intervals: bool = True,
    csv: bool = False,
    site: bool | None = None,
    workers: int | None = None,
    memory: float | None = None,
    progress: bool = False,
) -> Release:
    """Add up the holders' messages, and make an ordinary release of the sum.

    It needs no secret, reads no record and costs no budget.

    Args:
        folder: The folder that `start` wrote, once every holder has measured.
        out: The new folder to write, or a URI that Arrow can open.
        method, intervals, csv, site, workers, memory, progress: As for `noisewall.estimate`.

    Returns:
        The finished release.

    Raises:
        InputError: A message is missing, repeated, damaged, or of another spec or run. Nothing is
            then written.
        StorageError: A file cannot be written. Call again once that is mended.
    """
    check_method(method, "--method")
    with claimed(target := locate(out)):
        _add_up(JointFolder.at(folder), target)
    return estimate(
        out,
        method=method,
        intervals=intervals,
        csv=csv,
        site=site,
        workers=workers,
        memory=memory,
        progress=progress,
    )


def _add_up(joint: JointFolder, target: Location) -> None:
    planned = joint.planned()
    if not (begun := Measurements.find(target)) or begun.as_json() != planned.as_json():
        check_empty(target)
    if missing := [name for name in joint.holders if not joint.message(name).exists()]:
        raise InputError(
            f"{joint.path} has no message yet from: {listing(missing)}. Without it, the others "
            "cannot be read.\nWait until every holder has run `noisewall joint measure`, or start "
            "a new joint run without those."
        )
    summed = replace(planned, folder=target / FOLDER)
    pieces = layout.pieces(summed)
    size = 1 + sum(length for _, length in pieces)
    messages = [
        read_message(joint.message(name), header_of(joint, name), size, _SEND_AGAIN.format(name))
        for name in joint.holders
    ]
    check_cancelled([own[:1] for own in messages])
    summed.begin()
    start, scale = 1, layout.scale(planned, joint.sharing)
    for write, length in pieces:
        write((added([own[start : start + length] for own in messages]) + scale // 2) // scale)
        start += length
    planned.copy_to(target)


_SEND_AGAIN = "Have {} run `noisewall joint measure` again, which sends its own message for free."
