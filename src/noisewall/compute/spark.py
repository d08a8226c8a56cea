"""The engine on Spark: the same tasks, run by executors that share files with the driver."""

import io
import os
import sys
import uuid
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from noisewall.compute.pickling import Outcome, Packer, Unpacker
from noisewall.errors import InputError, NoisewallError

_PARTITIONS_A_CORE = 16

_unpacked: dict[str, list[object]] = {}  # in an executor: the shared objects of the latest run


class Spark:
    """Uses the caller's session if there is one, and otherwise its own."""

    shares_memory = False

    def __init__(self, master: str | None) -> None:
        try:
            from pyspark import SparkConf, SparkContext
        except ImportError:
            raise InputError(
                '--engine spark needs PySpark.\nInstall it with: pip install "noisewall[spark]"'
            ) from None
        self._borrowed = SparkContext._active_spark_context is not None  # noqa: SLF001
        settings = {
            "spark.app.name": "noisewall",
            "spark.speculation": "false",
            "spark.ui.showConsoleProgress": "false",
            "spark.log.level": "ERROR",
        }
        if master is not None:
            settings["spark.master"] = master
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
        self._run = uuid.uuid4().hex
        self._shared: list[Any] = []

    def run(
        self, work: Callable[[Any], Any], tasks: Sequence[Any], shared: Sequence[object]
    ) -> Iterator[Any]:
        from py4j.protocol import Py4JError

        context, run = self._context, self._run
        for number in range(len(self._shared), len(shared)):
            self._shared.append(context.broadcast(_Packer.pack(shared[number], shared[:number])))
        parcels, stage = list(self._shared), context.broadcast(_Packer.pack(work, shared))
        partitions = min(len(tasks), _PARTITIONS_A_CORE * context.defaultParallelism)
        attempt = _attempt
        try:
            outcomes = (
                context.parallelize([_Packer.pack(task, shared) for task in tasks], partitions)
                .mapPartitions(lambda packed: attempt(run, parcels, stage.value, packed))
                .collect()
            )
        except Py4JError as error:
            raise NoisewallError(
                f"Spark gave up on a task: {_gist(error)}\nCheck that the executors have this "
                "version of noisewall and enough memory. The same command then resumes."
            ) from None
        stage.destroy()
        return (outcome.unwrap() for outcome in outcomes)

    def close(self) -> None:
        if not self._borrowed:
            self._context.stop()


class _Packer(Packer):
    def reducer_override(self, item: object) -> Any:
        """An executor works in another folder than the driver."""
        return (Path, (str(item.absolute()),)) if isinstance(item, Path) else NotImplemented


def _attempt(run: str, parcels: list[Any], stage: bytes, tasks: Any) -> Iterator[Outcome]:
    if run not in _unpacked:
        _unpacked.clear()
    shared = _unpacked.setdefault(run, [])

    def unpack(packed: bytes) -> Any:
        return Unpacker(io.BytesIO(packed), shared).load()

    for parcel in parcels[len(shared) :]:
        shared.append(unpack(parcel.value))
    work = unpack(stage)
    return (Outcome.of(work, unpack(task)) for task in tasks)


def _gist(error: Exception) -> str:
    """A Java error without its stack."""
    lines = [line for line in str(error).splitlines() if line.strip() and not line[0].isspace()]
    return " ".join(lines[:3])[:600]
