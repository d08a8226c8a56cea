"""What a holder does: join with a key, and send its masked measurements."""

import filecmp
import shutil
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from noisewall.accounting.statement import dated, listed, stated
from noisewall.compute.arrays import Ints
from noisewall.compute.workers import Resources, Workers
from noisewall.compute.workers import workers as start_workers
from noisewall.errors import InputError, KernelError, StorageError, before_the_charge, log
from noisewall.io.display import Summary
from noisewall.io.storage import check_writable, whole_file, writing_to
from noisewall.joint import layout
from noisewall.joint.folder import JointFolder, alone, fingerprint, kept_file
from noisewall.joint.messages import Header, new_message, read_message, sent_header
from noisewall.privacy.guarantee import Guarantee
from noisewall.privacy.ledger import Ledger
from noisewall.privacy.masks import Holder
from noisewall.privacy.mechanisms.joint import JointCounts
from noisewall.releases.measurements.store import Measurements, Part
from noisewall.releases.measuring.digest import digest_parts
from noisewall.releases.strategy.needs import prepare_workers
from noisewall.spec.questions import PEOPLE, Reading

_MAX_ROWS_OF_A_SMALL_JOB = 2**24


def status(folder: str | Path) -> Summary:
    """Return what the holders have agreed on, and how far they are. It needs no secret.

    Args:
        folder: The folder that `start` wrote.

    Returns:
        The guarantee as in a privacy statement, with any `invariants` and `colluders`. `holders`
        gives each one's key `fingerprint` and whether it has `sent` its message, and `waiting`
        those whose turn it is. Once all have joined, `fingerprint` covers the spec and all keys.
        `has_fit` says whether the folder has been used for a model instead.

    Raises:
        InputError: The folder holds no joint run, or a file in it is damaged or of another run.
    """
    joint = JointFolder.at(folder)
    loaded, keys = joint.loaded(None), {name: joint.key(name) for name in joint.holders}
    guarantee = Guarantee.of(loaded.spec.privacy_unit, loaded.request.budget)
    guarantee = replace(guarantee, invariants=joint.plan.guarantee.invariants if joint.plan else ())
    holders = {
        name: {"fingerprint": key and fingerprint(key), "sent": joint.message(name).exists()}
        for name, key in keys.items()
    }
    absent = [name for name, key in keys.items() if key is None]
    found = {
        "name": loaded.spec.name,
        **stated(guarantee, loaded.spec.privacy.delta),
        "invariants": listed(guarantee.invariants),
        **dated(loaded.spec.period),
        "colluders": joint.colluders,
        "has_fit": joint.is_fitted,
        "holders": holders,
        "waiting": absent or [name for name, own in holders.items() if not own["sent"]],
        "fingerprint": None if absent else joint.fingerprint(),
    }
    return Summary(found, f"The joint run of {loaded.spec.name}", table="holders")


def join(folder: str | Path, holder: str, *, ledger: str | Path | None = None) -> Summary:
    """Make a holder's pair of keys, and put the public one in the folder. It spends nothing.

    Args:
        folder: The folder that `start` wrote.
        holder: This holder's name.
        ledger: Its own ledger, in place of the default one. The private key stays beside it.

    Returns:
        What `status` returns. Read it before you measure: it is what you will be charged for.

    Raises:
        InputError: The folder or the name is wrong, or that holder has joined with another ledger.
        BudgetError: The ledger would refuse the charge.
    """
    with before_the_charge():
        joint = JointFolder.at(folder)
        own, published = joint.holder(holder, ledger), joint.key(holder)
        if published is None and own.public_key is None:
            loaded = joint.loaded(ledger)
            price = Guarantee.of(loaded.spec.privacy_unit, loaded.request.budget)
            least = replace(
                price, losses=dict.fromkeys(price.losses, price.loss), period=loaded.spec.period
            )
            Ledger.at(ledger).check(loaded.request, least)
            own.create_key()
        if (key := own.public_key) is None or published not in (None, key):
            raise InputError(
                f"{holder} has joined with another ledger, or has done its part.\n"
                "Name that ledger with --ledger, or run `noisewall joint measure` to send its "
                "files again. If the ledger is lost, start a new joint run."
            )
        joint.publish_key(holder, key)
        return status(folder)


def measure(
    folder: str | Path,
    holder: str,
    data: Any,
    *,
    expect: str | None = None,
    ledger: str | Path | None = None,
    workers: int | None = None,
    progress: bool = False,
) -> Path:
    """Count a holder's records, charge its ledger, and send the counts masked and with noise.

    Called again, after an interruption or for a message that was lost, it sends the same message
    and makes no second charge.

    Args:
        folder: The folder that `start` wrote, once every holder has joined.
        holder: This holder's name.
        data: Its records: a path, or a pandas, Polars or Arrow table.
        expect: The fingerprint that the holders have compared by another channel.
        ledger: The ledger with which it joined.
        workers: The most cores to use for reading. The default is all of them.
        progress: Whether to show progress bars.

    Returns:
        The message's file.

    Raises:
        InputError: A key is missing or wrong, or the records are. No budget is spent.
        BudgetError: The ledger refuses the charge.
        StorageError: A file cannot be written. Call again once that is mended.
    """
    with before_the_charge():
        joint = JointFolder.at(folder)
        own = joint.holder(holder, ledger)
    kept, public = (kept_file(own, ledger, suffix) for suffix in (".message", ".public"))
    with alone(own, ledger):
        if kept.exists():
            log.info("%s has measured already, so the same message is sent again.", holder)
            _check_no_other(kept, joint.message(holder))
            if not own.has_paid:
                log.warning("The ledger has lost the charge for it, so its total is too low.")
        else:
            with start_workers(progress, Resources(workers=workers)) as pool:
                _write_message(joint, holder, own, data, expect, ledger, pool, kept)
        if key := own.public_key:  # The others need it, and the private key is about to go.
            with whole_file(public) as file:
                file.write(key)
        own.conclude()
        if public.exists() and joint.key(holder) is None:
            joint.publish_key(holder, public.read_bytes())
        with whole_file(joint.message(holder)) as file, kept.open("rb") as source:
            shutil.copyfileobj(source, file)
    return joint.message(holder)


def header_of(joint: JointFolder, holder: str) -> Header:
    return {"agreement": joint.digest, "keys": joint.fingerprint(), "holder": holder}


def _write_message(
    joint: JointFolder,
    name: str,
    own: Holder,
    data: Any,
    expect: str | None,
    ledger: str | Path | None,
    pool: Workers,
    path: Path,
) -> None:
    with ExitStack() as held:
        with before_the_charge():
            planned, loaded = joint.planned(), joint.loaded(ledger)
            keys, header = joint.own_keys(name, own, expect), header_of(joint, name)
            joint.check_unsent(own, joint.message(name))
            _check_can_finish(joint, header)
            if data is None:
                raise InputError("the holder's records are missing.\nName them with --data.")
            facts = replace(
                planned.facts, spec=planned.facts.spec.model_copy(update={"data": loaded.spec.data})
            )
            try:
                if planned.plan.sharing != joint.sharing:
                    raise KernelError("the plan is for other holders")
                counts = JointCounts(
                    facts, loaded.request, layout.questions(planned), own, keys, joint.colluders
                )
            except KernelError:
                raise InputError(
                    f"the plan in {joint.path} does not fit its agreement.\nStart a new joint run."
                ) from None
            prepare = partial(_prepare, pool, planned)
            held.enter_context(counts).read(Reading(Path(), data, prepare, None, joint.path))
            _check_room(
                8 * sum(size for _, size in layout.pieces(planned)), path.parent, joint.path
            )
            counts.charge(
                f"joint {joint.path.resolve()} as {name}", *digest_parts(planned, facts, None)
            )
        with new_message(path, header) as write:
            write(counts.check_word())
            store: Any = _InOrder(planned.parts, write)
            counts.measure_dense({PEOPLE: store})


def _check_no_other(kept: Path, sent: Path) -> None:
    """A damaged or foreign message is replaced, but not a whole one under the same masks."""
    try:
        read_message(sent, sent_header(kept), -1, "")
    except InputError:
        return
    if not filecmp.cmp(kept, sent, shallow=False):
        raise InputError(
            f"{sent} was sent from a copy of this ledger. A second message would show how the "
            "records differ.\nLeave it in place, or start a new joint run."
        )


def _check_can_finish(joint: JointFolder, header: Header) -> None:
    if joint.is_fitted:
        raise InputError(f"{joint.path} has served a model.\nStart a new joint run.")
    for name in joint.holders:
        sent = sent_header(joint.message(name))
        if sent.get("agreement") == joint.digest and sent.get("keys") != header["keys"]:
            raise InputError(
                f"a key in {joint.path} has changed since {name} sent its message, so the masks "
                "cannot cancel.\nStart a new joint run."
            )


@dataclass(frozen=True)
class _InOrder:
    """A store that appends each array to a message."""

    parts: list[Part]
    write: Callable[[Ints], None]

    def missing_parts(self) -> list[Part]:
        return self.parts

    def write_part(self, _: object, values: Ints) -> None:
        self.write(values)

    write_area = write_invariant = write_part


def _prepare(pool: Workers, planned: Measurements, rows: int) -> Workers:
    prepare_workers(pool, planned, large=rows > _MAX_ROWS_OF_A_SMALL_JOB)
    return pool


def _check_room(size: int, *folders: Path) -> None:
    """The message is written twice, perhaps on one disk."""
    for folder in folders:
        with writing_to(folder):
            folder.mkdir(parents=True, exist_ok=True)
        check_writable(folder / "message")
        if (free := shutil.disk_usage(folder).free) < 2 * size:
            raise StorageError(
                f"the disk of {folder} is too full: the message needs {2 * size / 1e6:,.1f} MB, "
                f"and {free / 1e6:,.1f} MB are free.\nFree some space."
            )
