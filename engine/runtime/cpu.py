"""CPU information."""

import os


def get_cpu_count() -> int:
    """Return the number of logical CPUs that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
