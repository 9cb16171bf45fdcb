"""10,000 trials with 10% mixed faults and three kills, against a clean run. From tests/: python -m benchmarks.soak"""

import contextlib
import sqlite3
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx

import corral_nb as cn

from benchmarks.workload import in_new_process, mock_server, study


def _count(path, query="SELECT count(*) FROM trials"):
    with (
        contextlib.suppress(sqlite3.Error),
        contextlib.closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as db,
    ):
        return db.execute(query).fetchone()[0]
    return 0


def soak(trials, folder):
    faulty, clean, kills = folder / "faulty.db", folder / "clean.db", 0
    with mock_server() as url:

        def start(path, options):
            return in_new_process("soak", url, path, trials, options, stderr=subprocess.DEVNULL)

        faults = "fault=mixed,rate=0.1,latency=0.05"
        for share in (0.2, 0.4, 0.6):
            with start(faulty, faults) as process:
                while _count(faulty) < trials * share and process.poll() is None:
                    time.sleep(0.02)
                kills += process.poll() is None
                process.kill()
        for _ in range(2):  # Twice, for any provider_error.
            assert start(faulty, faults).wait() == 0
        answered = httpx.get(f"{url}/answered", trust_env=False).json()
        assert start(clean, "").wait() == 0
    ours, theirs = (cn.load_results(path).trials.set_index("task")["score"] for path in (faulty, clean))
    twice = _count(faulty, "SELECT count(*) - count(DISTINCT key) FROM trials WHERE score IS NOT NULL")
    return {
        "trials": len(ours),
        "stored twice": twice,
        "differ from a clean run": int((ours != theirs).sum()),
        "kills": kills,
        "bought again": answered - 3 * trials,  # At most the 64 requests in flight at each kill.
    }


if __name__ == "__main__" and sys.argv[1:]:
    url, path, trials, options = sys.argv[1:]
    study(cn.Model(f"endpoint/mock@{options}", api_base=url), int(trials), path=path, timeout=3).start().join()
elif __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        print(soak(10_000, Path(folder)))
