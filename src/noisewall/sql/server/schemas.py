"""The bodies of requests and replies. Their descriptions are published in /openapi.json."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, StrictBool, ValidationError

from noisewall.errors import quoted
from noisewall.spec.base import Amount, Share, Size
from noisewall.sql.terms import QueryError

Record = dict[str, Any]
Value = str | float | bool | None

EXAMPLE = '{"sql": "SELECT COUNT(*) FROM data", "rho": 0.01}'


class Question(BaseModel, extra="forbid", use_attribute_docstrings=True):
    """All that decides an answer. The same question gets the stored answer for free."""

    sql: str
    """One SELECT of aggregates, in DuckDB's dialect."""
    rho: Amount | None = None
    """What to spend, in zCDP. Give either this or epsilon."""
    epsilon: Amount | None = None
    """What to spend, as an epsilon."""
    max_rows: Size | None = None
    """How many rows of one person count, in place of the steward's bound."""
    max_groups: Size | None = None
    """The same for the groups in which one person counts."""
    max_rows_per_group: Size | None = None
    """The same for one person's rows in each group."""

    def as_record(self) -> Record:
        """Return the question alone, without the options of a request."""
        return self.model_dump(include=set(Question.model_fields), exclude_none=True)


def _one_budget(schema: Record) -> None:
    given = {"type": "number"}
    schema["oneOf"] = [{"required": [u], "properties": {u: given}} for u in ("rho", "epsilon")]


class QueryRequest(Question, json_schema_extra=_one_budget):
    """The SQL, and either the rho or the epsilon to spend."""

    dry_run: StrictBool = False
    """Whether only to give the cost and the noise, without rows. That is free."""
    fresh: StrictBool = False
    """Whether to pay for a new answer, even if one is stored."""
    replaces: Annotated[int, Field(strict=True, ge=1)] | None = None
    """With fresh, pay only if the stored answer still has this id. A retry is then free."""

    @classmethod
    def read(cls, body: bytes) -> Self:
        """Return the request in a JSON body, or raise a QueryError that says what is wrong."""
        try:
            asked = cls.model_validate_json(body)
        except ValidationError as error:
            problem = error.errors()[0]
            place = quoted(problem["loc"][0]) if problem["loc"] else "the body"
            raise QueryError(f"{place}: {problem['msg']}.\nSend JSON such as {EXAMPLE}.") from None
        if (asked.rho is None) == (asked.epsilon is None):
            raise QueryError("the request must say what to spend.\nGive either rho or epsilon.")
        if asked.replaces is not None and not asked.fresh:
            raise QueryError('replaces goes with fresh.\nAdd "fresh": true, or leave it out.')
        return asked


class CheckRequest(QueryRequest):
    """A query, and how far its synthetic result may be off. The larger tolerance holds."""

    relative: Share = 0.05
    """The tolerance as a share of the synthetic value."""
    absolute: Share = 0
    """The tolerance in the value's own unit."""


class Reply(BaseModel, use_attribute_docstrings=True):
    """These models only describe replies. Later versions may add keys to any of them."""


class Error(Reply):
    """A refusal or a failure."""

    error: str
    """The problem, and on a second line what to do about it."""


class Column(Reply):
    """A column that SQL may name."""

    name: str
    type: str
    """What SQL takes it for, such as number, text, truth, date or key."""
    low: float | None = None
    high: float | None = None
    values: list[Value] | None = None
    """All its values, if they are public and few."""


class Table(Reply):
    """A table that SQL may name."""

    name: str
    key: str | None
    """The column that names a person, on which confidential tables are joined."""
    columns: list[Column]


class Additive(Reply):
    """The allowance in the unit in which costs add up. Amounts are rounded down."""

    unit: Literal["rho", "epsilon"]
    allowance: float
    left: float


class Account(Reply):
    """An analyst's allowance, and what they can ask about."""

    name: str
    """The data set's account in the ledger."""
    analyst: str
    unit: Literal["rho", "epsilon"]
    """That of allowance, spent and left."""
    unit_delta: float
    """The delta at which an epsilon holds. Unless it is 0, these amounts do not add up."""
    allowance: float
    spent: float
    left: float
    delta_spent: float
    """What selecting groups has cost."""
    delta_left: float
    additive: Additive
    synthetic: bool
    """Whether there is synthetic data, whose results can be checked."""
    tables: list[Table]


class Cost(Reply):
    """A privacy loss. It has either a rho or a pure epsilon."""

    rho: float | None = None
    epsilon: float | None = None
    delta: float
    """The cost of selecting groups."""


class Measurement(Reply):
    """A noisy statistic, with its part of the budget."""

    of: str
    rho: float | None = None
    epsilon: float | None = None
    noise: str
    deviation: float | None
    """The standard deviation of the noise, if it is known."""
    margin: float | None
    """The noise is within this, nine times in ten."""
    bounds: list[float] | None
    """The values were clipped to these."""


class Privacy(Cost):
    """What an answer cost when it was made, and how it was measured."""

    name: str
    query: str
    """The SQL in a standard spelling."""
    neighbors: Literal["add-remove", "replace"]
    private: bool
    protects: str
    """The key of the unit of privacy, or "record"."""
    max_rows: int
    max_groups: int
    max_rows_per_group: int
    groups: int | None
    """The number of public groups, or null if groups are selected privately."""
    threshold: int | None
    """About how many people a selected group needs."""
    confidence: float
    measurements: list[Measurement]
    repeat: bool
    """Whether this is the stored answer, so that the request cost nothing."""
    answered: str | None
    """When the answer was made, in ISO 8601. It is null if nothing was ever paid for it."""


class StoredAnswer(Reply):
    """A noisy answer. Each estimate NAME has a 90% interval, from NAME_low to NAME_high."""

    columns: list[str]
    rows: list[dict[str, Value]]
    privacy: Privacy
    notes: list[str]


class Answer(StoredAnswer):
    """A noisy answer with its place in your history, or the cost and noise of a dry run."""

    id: int | None
    """Its number in your history. It is null if nothing was ever paid, or a note says why."""
    share: float | None = None
    """In a dry run, the share of your whole allowance that the request would take."""


class Check(Reply):
    """Whether a synthetic value is within the tolerance of the real one."""

    row: int
    column: str
    synthetic: float | None
    verdict: Literal["holds", "fails", "unclear"]


class CheckedAnswer(Answer):
    """An answer, with a verdict on the synthetic value of each estimate."""

    checks: list[Check]


class Entry(Cost):
    """A query that you paid for."""

    id: int | None
    """The number of its answer, if that is kept."""
    status: Literal["answered", "unfinished", "missing"]
    """An unfinished query was paid for and cut off: send its request again. That is free, unless
    the steward has changed the spec. A missing answer was made elsewhere, and cannot be found."""
    time: str
    query: str
    share: float | None
    """The share of your whole allowance that it took."""
    request: QueryRequest | None
    """The body that asks it again, if that is known."""


class History(Reply):
    """An analyst's own queries."""

    entries: list[Entry]
    """The newest comes first."""
