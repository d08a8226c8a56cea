"""Ten million reports over 1,000 values, beside pure-ldp and multi-freq-ldpy, in CPU seconds.

python -m benchmarks.local_speed --peer PYTHON

PYTHON has pure-ldp, multi-freq-ldpy, scikit-learn, statsmodels, numpy<2 and xxhash<4. The peers
hold reports in memory. They are timed on a part, after a warm-up, and scaled to the whole.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

from noisewall import local
from noisewall.local import estimators
from noisewall.privacy.local.randomizers import Answers, reports_of
from noisewall.privacy.noise import NoiseSource

VALUES, EPSILON = 1000, 2.0
PARTS = {"hashing": 2_000, "response": 300_000, "unary": 30_000, "sketch": 30_000}

PEERS = f"""
import sys, time
import numpy as np
from multi_freq_ldpy.pure_frequency_oracles import GRR, LH, UE
from pure_ldp import frequency_oracles as pure
k, e, protocol, part = {VALUES}, {EPSILON}, sys.argv[1], int(sys.argv[2])

def pure_ldp(values):
    if protocol == "sketch":
        server = pure.CMSServer(e, 4096, 256)
        client = pure.CMSClient(e, server.get_hash_funcs(), 256)
    else:
        kind, options = {{
            "response": ("DE", {{}}),
            "unary": ("UE", {{"use_oue": True}}),
            "hashing": ("LH", {{"use_olh": True}}),
        }}[protocol]
        client, server = (getattr(pure, kind + s)(e, k, **options) for s in ("Client", "Server"))
    started = time.process_time()
    for value in values:
        server.aggregate(client.privatise(value + 1))
    return time.process_time() - started

def multi_freq(values):
    client, server, size = {{
        "response": (GRR.GRR_Client, GRR.GRR_Aggregator_MI, [k]),
        "unary": (UE.UE_Client, UE.UE_Aggregator_MI, []),
        "hashing": (LH.LH_Client, LH.LH_Aggregator_MI, [k]),
    }}[protocol]
    started = time.process_time()
    server([client(value, k, e) for value in values], *size, e)
    return time.process_time() - started

values = np.random.default_rng(0).integers(k, size=part).tolist()
for peer in [pure_ldp] + [multi_freq] * (protocol != "sketch"):
    peer(values[:100])
    print(peer(values) / part)
"""

FILES = f"""
import sys
from noisewall import local
survey = local.Survey(epsilon={EPSILON}, values=range({VALUES}), protocol=sys.argv[1])
local.randomize(sys.argv[2], survey, "answer", sys.argv[3])
local.aggregate(sys.argv[3])
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


def in_memory(protocol, codes):
    """The peers' job: answers to reports to estimates."""
    survey = local.Survey(epsilon=EPSILON, values=range(VALUES), protocol=protocol)
    source, started = NoiseSource.fresh(), time.process_time()
    batches = reports_of(survey._protocol, Answers(codes, survey.values), source, source)
    tally = estimators.Tally.of(survey._protocol, (reports for _, reports in batches))
    estimators.counts(survey._protocol, tally, survey.values)
    return time.process_time() - started


def through_files(protocol, answers):
    """A new process, which also reads a table, and shuffles, writes, reads and checks reports."""
    before, reports = resource.getrusage(resource.RUSAGE_CHILDREN), answers.with_name("reports")
    peak = run(sys.executable, FILES, protocol, answers, reports)
    reports.unlink()
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2]), peak[0] / 1024


def run(python, script, *arguments):
    output = subprocess.check_output([python, "-W", "ignore", "-c", script, *map(str, arguments)])
    return [float(word) for word in output.split()]


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--peer", required=True)
    parser.add_argument("--reports", type=int, default=10_000_000)
    parser.add_argument("--protocols", nargs="+", default=list(PARTS))
    options = parser.parse_args()
    codes = np.random.default_rng(0).integers(VALUES, size=options.reports)
    print("| protocol | part | pure-ldp | multi-freq-ldpy | in memory | through files | MB |")
    with tempfile.TemporaryDirectory() as folder:
        pl.DataFrame({"answer": codes}).write_parquet(answers := Path(folder, "answers.parquet"))
        for protocol in options.protocols:
            part = PARTS[protocol]
            peers = [each * len(codes) for each in run(options.peer, PEERS, protocol, part)]
            in_memory(protocol, codes[:100])
            memory, (files, peak) = in_memory(protocol, codes), through_files(protocol, answers)
            theirs = [f"{seconds:,.0f}" for seconds in peers] + ["none"] * (2 - len(peers))
            ours = [f"{time:.2f} ({min(peers) / time:,.1f}x)" for time in (memory, files)]
            print(f"| {protocol} | {part:,} | {' | '.join(theirs + ours)} | {peak:.0f} |")


if __name__ == "__main__":
    main()
