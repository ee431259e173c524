"""Measures the wall-clock time and peak memory of a command, and the time of a function."""

import json
import os
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

# Linux includes the parent's memory in a child's peak RSS, so a small launcher process starts the command.
_LAUNCHER = """
import json, resource, subprocess, sys, time
start_time = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(json.dumps([time.perf_counter() - start_time, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024]))
"""


class ResourceUsage(NamedTuple):
    seconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:6.2f} s {self.megabytes:5.0f} MB"

    def subtract_time(self, overhead: "ResourceUsage") -> "ResourceUsage":
        return ResourceUsage(self.seconds - overhead.seconds, self.megabytes)


def measure_command(
    command: Sequence[object], environment: Mapping[str, str] = os.environ, repeat_count: int = 1
) -> ResourceUsage:
    """Return the fastest of `repeat_count` runs. If one fails, exit with its standard error."""
    measurements = []
    for _ in range(repeat_count):
        with tempfile.TemporaryFile("w+") as stderr_file:
            launcher = [sys.executable, "-c", _LAUNCHER, *map(str, command)]
            process = subprocess.run(launcher, env=environment, stdout=subprocess.PIPE, stderr=stderr_file)
            if process.returncode:
                stderr_file.seek(0)
                sys.exit(stderr_file.read())
        measurements.append(ResourceUsage(*json.loads(process.stdout)))
    return min(measurements)


def time_function(function: Callable[[], object], repeat_count: int) -> float:
    """Return the shortest of `repeat_count` calls, in seconds."""
    return min(timeit.repeat(function, number=1, repeat=repeat_count))
