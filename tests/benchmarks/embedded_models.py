"""The quickstart's study on `local/granite`, against `local`: python tests/benchmarks/embedded_models.py

Downloading and loading are left out. The CPU time is that of this process and its model servers.
"""

import time

import psutil

import corral_nb as cn

LEVELS = ["minimal", "brief", "detailed", "syntactical", "comprehensive"]


def cpu_seconds():
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return sum(process.cpu_times().user + process.cpu_times().system for process in processes)


def measure(name):
    model = cn.Model(name, temperature=0, max_tokens=128)
    model.prepare(native=False)
    study = cn.Study(cn.load_suite("instruments").sample(20), model, levels=LEVELS, repeats=1, path=None)
    cpu_before, wall_before = cpu_seconds(), time.monotonic()
    results = study.run()
    cpu, wall = cpu_seconds() - cpu_before, time.monotonic() - wall_before
    print(f"{name}: {cpu:.0f} s of CPU in {wall:.0f} s\n{results}\n", flush=True)
    return cpu, wall


if __name__ == "__main__":
    granite_cpu, granite_wall = measure("local/granite")
    local_cpu, local_wall = measure("local")
    print(f"Ratio: {granite_cpu / local_cpu:.2f} of the CPU time, and {granite_wall / local_wall:.2f} of the wall time")
