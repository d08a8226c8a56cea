"""What is asked and how it is randomised: all that devices and their collector must share."""

import hashlib
import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, asdict, dataclass
from functools import cached_property
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from noisewall.errors import InputError, quoted, suggestion
from noisewall.privacy.budget import exact
from noisewall.privacy.local import protocols
from noisewall.privacy.local.key_file import key_from
from noisewall.privacy.local.places import SCALES, Places
from noisewall.privacy.local.protocols import (
    Hashing,
    Mean,
    Protocol,
    Rappor,
    Response,
    Sketch,
    Unary,
)
from noisewall.privacy.local.randomizers import Answers, reports_of
from noisewall.privacy.local.reports import TAG_BYTES, ReportFormat, as_lines
from noisewall.privacy.noise import NoiseSource
from noisewall.spec.options import declared_values, number_within
from noisewall.spec.spelling import plain

FORMAT, VERSION = "noisewall-reports", 1
EPSILONS = (0.001, 100)
SEEDED = "NOT PRIVATE: made with a seed. "  # starts the name of such a survey
MAX_VALUES, MAX_RAPPOR_VALUES = 100_000, 2_000

_ASKED_BY = {
    "values": ("response", "unary", "hashing", "sketch", "rappor"),
    "bounds": ("mean",),
    "radius": ("places",),
}


@dataclass(frozen=True)
class Survey:
    """A question about one of `values`, a number within `bounds`, or a place.

    A report is `epsilon`-DP for its answer. For places, that holds within `radius` metres.
    """

    _: KW_ONLY
    epsilon: float
    values: Sequence[Any] | None = None
    bounds: tuple[float, float] | None = None
    radius: float | None = None
    protocol: str = "auto"
    name: str = ""

    def __post_init__(self) -> None:
        asked = [kind for kind in _ASKED_BY if getattr(self, kind) is not None]
        if len(asked) != 1:
            raise InputError(
                "a survey needs exactly one of values, bounds and radius.\n"
                "Give values for categories, bounds for a mean, or radius for places."
            )
        if self.protocol not in (choices := ("auto", *_ASKED_BY[asked[0]])):
            raise InputError(
                f"{quoted(self.protocol)} is no protocol for {asked[0]}.\n"
                f"{suggestion(str(self.protocol), choices)}"
            )
        settled = vars(self)  # of a frozen class
        settled["name"] = str(self.name)
        settled["epsilon"] = number_within("epsilon", self.epsilon, *EPSILONS)
        if self.values is not None:
            settled["values"] = self._listed(self.values)
        elif self.bounds is not None:
            settled["bounds"] = _bounds(self.bounds)
        else:
            least, most = (self.epsilon * scale for scale in SCALES)
            settled["radius"] = number_within("radius, at this epsilon,", self.radius, least, most)
        settled["protocol"] = type(self._protocol).__name__.lower()

    @cached_property
    def header(self) -> str:
        """The first line of a file of reports."""
        fields = {key: value for key, value in asdict(self).items() if value is not None}
        settings = asdict(self._protocol)  # type: ignore[call-overload]
        header = {"format": FORMAT, "version": VERSION, **fields, "settings": settings}
        return json.dumps(header, default=str)

    @classmethod
    def from_header(cls, header: str | bytes) -> "Survey":
        """The survey of a header, whose chances must be the ones that its epsilon gives."""
        try:
            fields = json.loads(header)
            if fields["format"] == FORMAT and fields["version"] > VERSION:
                raise InputError("the header is from a later noisewall.\nUpgrade noisewall.")
            survey = cls(**{key: fields[key] for key in fields.keys() & cls.__annotations__})
            if json.loads(survey.header) == fields:
                return survey
        except (ValueError, TypeError, KeyError, RecursionError):
            pass
        raise InputError(
            "the header is missing, or was changed.\nReports start with the line that "
            "`local randomize` or `Survey.header` gave, in UTF-8."
        )

    @property
    def guarantee(self) -> str:
        """The promise to a respondent, in words."""
        if self.name.startswith(SEEDED):
            return f"{SEEDED}Anyone can take the noise out again."
        match self._protocol:
            case Rappor() as rappor:
                return (
                    f"One report has epsilon = {rappor.one_time_epsilon}. All of a person's "
                    f"reports of one answer have a lifetime epsilon = {self.epsilon:.12g}."
                )
            case Places(scale):
                return (
                    f"Each report has epsilon = {self.epsilon:.12g} for every {self.radius:.12g} m "
                    f"between two places, from {scale / 10:.6g} m up."
                )
        return f"Each report has epsilon = {self.epsilon:.12g}."

    def report(self, answer: Any, memory: str | Path | None = None) -> str:
        """One line to send, which spends epsilon. A place is (latitude, longitude).

        RAPPOR needs `memory`: a file that stays on the device.
        """
        answers, source = self._answers(answer), NoiseSource.fresh()
        (batch,) = reports_of(self._protocol, answers, source, self._memory(memory))
        return as_lines(self._layout.pack(*batch)).decode().strip()

    @cached_property
    def _protocol(self) -> Protocol:
        epsilon = exact(self.epsilon)
        if self.bounds is not None:
            return Mean.at(epsilon, *self.bounds)
        if self.radius is not None:
            return Places.at(self.radius / self.epsilon)
        if self._takes_any_text:
            return (Sketch if self.protocol == "sketch" else Rappor).at(epsilon, self.name)
        named = {"response": Response.at, "unary": Unary.at, "hashing": Hashing.at}
        return named.get(self.protocol, protocols.best_for)(epsilon, len(self._codes))

    @cached_property
    def _layout(self) -> ReportFormat:
        return ReportFormat(
            hashlib.sha256(self.header.encode()).digest()[:TAG_BYTES], self._protocol
        )

    @cached_property
    def _codes(self) -> dict[str, int]:
        return {value: code for code, value in enumerate(self.values or ())}

    @property
    def _takes_any_text(self) -> bool:
        return self.protocol in ("sketch", "rappor")

    def _listed(self, values: Iterable[Any]) -> tuple[str, ...]:
        most = MAX_RAPPOR_VALUES if self.protocol == "rappor" else MAX_VALUES
        return declared_values(values, 1 if self._takes_any_text else 2, most)

    def _memory(self, path: str | Path | None) -> NoiseSource:
        if (path is None) == (self.protocol == "rappor"):
            raise InputError(
                "RAPPOR needs a memory, and no other protocol has one.\n"
                "For RAPPOR alone, name a file to keep for as long as reports are sent."
            )
        return NoiseSource.fresh() if path is None else NoiseSource(key_from(Path(path), "rappor"))

    def _answers(self, answer: Any) -> Answers:
        """Errors never quote the answer, since a device may send its logs away."""
        if self.bounds is not None:
            if not isinstance(answer, Real) or math.isnan(answer):
                raise InputError("the answer is no number.\nGive one, such as a bound.")
            return Answers(np.array([answer], np.float64))
        if self.radius is not None:
            place = np.array(answer, object).ravel()
            if not (len(place) == 2 and all(map(_is_within, place, (90, 180)))):
                raise InputError("the answer is no place.\nGive (latitude, longitude) in degrees.")
            return Answers(place.astype(np.float64)[None])
        text = plain(str(answer))
        if self._takes_any_text:
            return Answers(np.zeros(1, np.int64), [text], [""])
        if text not in self._codes:
            raise InputError('the answer is none of the values.\nList a value such as "other".')
        return Answers(np.array([self._codes[text]]))


def _is_within(number: Any, limit: int) -> bool:
    return isinstance(number, Real) and abs(float(number)) <= limit


def _bounds(bounds: Any) -> tuple[float, float]:
    pair = [number_within("a bound", bound, -1e100, 1e100) for bound in np.ravel(bounds)]
    if len(pair) != 2 or pair[0] >= pair[1]:
        raise InputError(f"the bounds are {quoted(bounds)}.\nGive a lower and a higher number.")
    return pair[0], pair[1]
