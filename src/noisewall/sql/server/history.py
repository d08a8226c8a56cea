"""One analyst's answers, numbered from 1. Unlike the store of repeats, it never replaces one."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock

from noisewall.io.storage import stored_json, write_text, writing_to
from noisewall.sql.answers import Answer, AnswerStore, as_record
from noisewall.sql.server.schemas import Record
from noisewall.sql.server.tokens import account_key

FORMAT_VERSION = 1


@dataclass
class KeptAnswer:
    """What is needed to list an answer without reading it."""

    id: int
    time: str
    query: str
    cost: Record
    fingerprint: str
    request: Record | None  # unless the answer was found without it


@dataclass
class BegunQuery:
    """A request that may have been charged, and whose answer is not kept yet."""

    query: str
    request: Record


@dataclass
class Index:
    answers: list[KeptAnswer] = field(default_factory=list)
    begun: list[BegunQuery] = field(default_factory=list)


class AnalystHistory:
    """A folder with an index and a file for each answer. Threads and servers may share it."""

    def __init__(self, ledger: Path, account: str, analyst: str) -> None:
        self._owner = {"account": account_key(account), "analyst": analyst}
        self.folder = Path(f"{ledger}.history", _hashed(self._owner))
        self._path, self._answers = self.folder / "index.json", AnswerStore(self.folder)

    def index(self) -> Index:
        if not self._path.exists():
            return Index()
        advice = "Restore it from a backup, or move its folder away."
        with stored_json(self._path, FORMAT_VERSION, advice) as stored:
            answers = [KeptAnswer(**kept) for kept in stored["answers"]]
            return Index(answers, [BegunQuery(**begun) for begun in stored["begun"]])

    def answer(self, number: int) -> Answer | None:
        is_listed = any(kept.id == number for kept in self.index().answers)
        return self._answers.get(str(number)) if is_listed else None

    def begin(self, query: str, request: Record) -> None:
        """Note a request before its charge, so that it can be sent again after a kill."""
        with self._changing() as index:
            index.begun = [begun for begun in index.begun if begun.request != request]
            index.begun.append(BegunQuery(query, request))

    def end(self, request: Record) -> None:
        """Forget a request that was refused."""
        with self._changing() as index:
            index.begun = [begun for begun in index.begun if begun.request != request]

    def keep(self, answer: Answer, request: Record | None, after: int = 0) -> int:
        """Add an answer unless it is there already, and return its number.

        With little noise, a fresh answer can equal the one that it replaces. So only the answers
        `after` that one are compared.
        """
        privacy = answer.privacy
        time, query = privacy["answered"], privacy["query"]
        fingerprint = _hashed([time, query, cost := cost_of(privacy), as_record(answer)["rows"]])
        with self._changing() as index:
            index.begun = [begun for begun in index.begun if begun.request != request]
            for kept in reversed(index.answers[after:]):
                if kept.fingerprint == fingerprint:
                    kept.request = kept.request or (request and _without_fresh(request))
                    return kept.id
            number, request = len(index.answers) + 1, request and _without_fresh(request)
            self._answers.put(str(number), answer)
            index.answers.append(KeptAnswer(number, time, query, cost, fingerprint, request))
            return number

    def lock(self, name: str) -> AbstractContextManager[object]:
        """Acquire a lock, for which other threads and processes wait if they give the same name."""
        with writing_to(self.folder):
            self.folder.parent.mkdir(mode=0o700, exist_ok=True)
            self.folder.mkdir(exist_ok=True)
            return FileLock(self.folder / f"{name}.lock").acquire()

    @contextmanager
    def _changing(self) -> Iterator[Index]:
        with self.lock("index"):
            before = self._as_text(index := self.index())
            yield index
            if (after := self._as_text(index)) != before:
                write_text(self._path, after)

    def _as_text(self, index: Index) -> str:
        return json.dumps({"format": FORMAT_VERSION} | self._owner | vars(index), default=vars)


def cost_of(privacy: Record) -> Record:
    """Return the rho or the epsilon of an answer, and its delta."""
    return {unit: privacy[unit] for unit in ("rho", "epsilon", "delta") if unit in privacy}


def _without_fresh(request: Record) -> Record:
    """Once a request is answered, sending it again should give that answer and not buy another."""
    return {key: value for key, value in request.items() if key not in ("fresh", "replaces")}


def _hashed(content: object) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:32]
