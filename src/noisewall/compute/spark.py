"""The engine on Spark: the same tasks, run by executors that share files with the driver."""

import os
import sys
import uuid
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from noisewall.compute.pickling import Outcome, Work, dumps, loads, outcome_of, unwrap
from noisewall.errors import InputError, NoisewallError, from_extra

_PARTITIONS_A_CORE = 16
_SETTINGS = {
    "spark.app.name": "noisewall",
    "spark.speculation": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.log.level": "ERROR",
}

_unpacked: dict[str, list[object]] = {}  # in an executor: the shared objects of the latest run


class Spark:
    """Runs tasks in the caller's Spark session if there is one, and otherwise in its own."""

    def __init__(self, master: str | None) -> None:
        from_extra("pyspark", "spark", "--engine spark")
        from pyspark import SparkConf, SparkContext

        self._borrowed = SparkContext._active_spark_context is not None  # noqa: SLF001
        settings = _SETTINGS | ({} if master is None else {"spark.master": master})
        if master is None or master.startswith("local"):
            os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        if master is not None and master.startswith("local"):
            os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
        try:
            self._context = SparkContext.getOrCreate(SparkConf().setAll(list(settings.items())))
        except Exception as error:  # Java's errors come in many classes
            raise InputError(
                f"Spark did not start: {_gist(error)}\n"
                "Check --master, and that Java 17 or later is installed."
            ) from None
        if self._context.getConf().get("spark.speculation", "false").lower() == "true":
            raise InputError(
                "the running Spark session speculates, so two attempts could write one file.\n"
                "Start it with spark.speculation=false."
            )
        self._run, self._shared = uuid.uuid4().hex, list[Any]()

    def run(self, work: Work, tasks: Sequence[Any], shared: Sequence[object]) -> Iterator[Any]:
        """Yield the result of each task in order. `shared` may only grow from call to call."""
        from py4j.protocol import Py4JError

        context = self._context
        for number in range(len(self._shared), len(shared)):
            self._shared.append(context.broadcast(dumps(shared[number], shared[:number])))
        stage = context.broadcast(dumps(work, shared))
        partitions = min(len(tasks), _PARTITIONS_A_CORE * context.defaultParallelism)
        attempt = partial(_attempt, self._run, list(self._shared), stage)
        try:
            pickled = context.parallelize([dumps(task, shared) for task in tasks], partitions)
            outcomes = pickled.mapPartitions(attempt).collect()
        except Py4JError as error:
            raise NoisewallError(
                f"Spark gave up on a task: {_gist(error)}\nCheck that the executors have this "
                "version of noisewall and enough memory. The same command then resumes."
            ) from None
        stage.destroy()
        yield from map(unwrap, outcomes)

    def close(self) -> None:
        """Stop the session, unless it is the caller's."""
        if not self._borrowed:
            self._context.stop()


def _attempt(run: str, broadcasts: list[Any], stage: Any, tasks: Any) -> Iterator[Outcome]:
    """Run some tasks in an executor, which unpickles each shared object only once."""
    if run not in _unpacked:
        _unpacked.clear()
    shared = _unpacked.setdefault(run, [])
    for broadcast in broadcasts[len(shared) :]:
        shared.append(loads(broadcast.value, shared))
    work = loads(stage.value, shared)
    return (outcome_of(work, loads(task, shared)) for task in tasks)


def _gist(error: Exception) -> str:
    """Return a Java error's message without its stack."""
    lines = [line for line in str(error).splitlines() if line.strip() and not line[0].isspace()]
    return " ".join(lines[:3])[:600]
