"""Checking a published folder. It needs no record, no ledger and no trust in whoever made it."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from noisewall.compute.workers import Workers, workers
from noisewall.errors import InputError, counted, listing
from noisewall.io.display import Summary
from noisewall.io.locations import Location, locate
from noisewall.publication.checksums import CHECKSUMS, digests, files_in, read_checksums
from noisewall.publication.classical.folder import ClassicalPublication
from noisewall.publication.classical.protection import NOTICE
from noisewall.publication.noisy import LAYOUT, NoisyPublication, read_statement
from noisewall.publication.verification.budget import check_budget, check_noise
from noisewall.publication.verification.classical import check_rule
from noisewall.publication.verification.figures import FigureChecks
from noisewall.publication.verification.outcome import CheckError, NotCheckableError
from noisewall.releases.measurements.classical import PROTECTION, is_classical
from noisewall.releases.measurements.folder import STATEMENT, check_finished
from noisewall.releases.measurements.store import Measurements

_LATER = "later noisewall"


def verify(release: str | Path, *, progress: bool = False) -> Summary:
    """Check that a published folder is whole, adds up, and has the noise that its budget buys.

    It cannot show that the records were true, or that the noise was secret.

    Args:
        release: The folder or URI of a finished release, from any version of noisewall.
        progress: Whether to show progress bars.

    Returns:
        Whether no check failed, as `passed`, and whether the release is `private`. Each of its
        `checks` has a name as `check`, the `result` "passed", "failed" or "skipped", and a `detail`
        that says what was found and where. A folder of `protect release` also has a `notice`.

    Raises:
        InputError: The folder is no finished release, or comes from a later version.

    Example:
        >>> import noisewall
        >>> noisewall.verify(noisewall.demo("demo").path)["passed"]
        True
    """
    if is_classical(folder := locate(release)):
        return _verify_classical(folder, progress)
    if not Measurements.lies_in(folder) and not (folder / STATEMENT).exists():
        raise InputError(f"{folder} holds no release.\nName the folder that has {STATEMENT}.")
    check_finished(folder)
    opened = list[NoisyPublication]()

    def check_measurements(pool: Workers) -> str:
        (publication := NoisyPublication.open(folder)).measurements.verify(pool)
        opened.append(publication)
        if not publication.measurements.files.has_checksums:
            return "they open, and are of a format without checksums"
        return "they open, and match their own checksums"

    with workers(progress) as pool:
        checks = [
            _run("checksums", partial(_check_files, folder, STATEMENT, pool)),
            _run("measurements", partial(check_measurements, pool)),
        ]
        for publication in opened:
            figures = FigureChecks(publication)
            rest: dict[str, Callable[[], str]] = {
                "budget": partial(check_budget, publication),
                "noise": partial(check_noise, publication),
                "sums": figures.sums,
                "microdata": figures.microdata,
                "invariants": figures.invariants,
            }
            checks += (_run(*own) for own in pool.track("Checking", rest.items(), len(rest)))
    return _outcome(checks, opened[0].private if opened else None)


def _verify_classical(folder: Location, progress: bool) -> Summary:
    with workers(progress) as pool:
        files = _run("checksums", partial(_check_files, folder, PROTECTION, pool))
    rule = _run("method", lambda: check_rule(ClassicalPublication.open(folder)))
    return _outcome([files, rule], False, notice=NOTICE)


def _outcome(checks: list[dict[str, str]], private: bool | None, **more: str) -> Summary:
    passed = all(own["result"] != "failed" for own in checks)
    found = {"passed": passed, "private": private, "checks": checks}
    return Summary(found | more, "Verification", "checks")


def quick_failures(publication: NoisyPublication) -> Iterator[str]:
    """Yield what fails among the checks that read only small files."""
    quick = (partial(check_budget, publication), FigureChecks(publication).top_sums)
    for outcome in (_run("", check) for check in quick):
        if outcome["result"] == "failed":
            yield outcome["detail"]


def _run(name: str, check: Callable[[], str | None]) -> dict[str, str]:
    try:
        result, detail = "passed", check() or ""
    except NotCheckableError as error:
        result, detail = "skipped", str(error)
    except (CheckError, InputError) as error:
        if _LATER in str(error):
            raise
        result, detail = "failed", str(error).partition("\n")[0].rstrip(".")
    except (LookupError, TypeError, AttributeError, ArithmeticError, OSError) as error:
        # Anyone may have edited the folder, so its files may hold anything.
        result, detail = "failed", f"the folder is malformed ({type(error).__name__}: {error})"
    return {"check": name, "result": result, "detail": detail}


def _check_files(folder: Location, statement: str, pool: Workers) -> str:
    may_lack = statement == STATEMENT and not (folder / CHECKSUMS).exists()
    if may_lack and read_statement(folder).get("layout", 1) < LAYOUT:
        raise NotCheckableError("the release was made before folders had checksums")
    listed, present = read_checksums(folder), {*files_in(folder)}
    if missing := sorted({statement, *listed} - present):
        raise CheckError(f"missing: {listing(missing)}")
    found = digests(folder, [*listed], pool)
    if changed := [
        name for name in sorted({statement, *listed}) if found.get(name, "") != listed.get(name)
    ]:
        raise CheckError(f"changed: {listing(changed)}")
    if added := sorted(present - {*listed}):
        raise CheckError(f"not listed, and so no part of the release: {listing(added)}")
    return f"{counted(len(listed), 'file')} match {CHECKSUMS}"
