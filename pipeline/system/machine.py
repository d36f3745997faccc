"""The cores, memory and hardware that this process has, found without importing torch."""

import math
import os
import platform
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

_QUOTAS = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])  # cgroups v2, then v1
_CPU_FIELDS = ("vendor_id", "model name", "flags", "Features", "CPU part")
_GPU_DEVICES = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")


def cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The number of cores that we may use. In a container, `os.cpu_count` gives the host's."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for names in _QUOTAS:
        with suppress(OSError, ValueError):  # No such file, or no limit.
            quota, period = map(int, " ".join((cgroup / name).read_text() for name in names).split())
            if quota > 0:
                return min(count, math.ceil(quota / period))
    return count


def memory(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The bytes of memory that we may use, within a container's limit."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            limits.append(int((cgroup / name).read_text()))
    return min(limits)


def fingerprint() -> list[object]:
    """Facts that change with the CPU type, and with anything that decides whether torch finds a GPU."""
    try:
        with open("/proc/cpuinfo") as lines:
            cpu = sorted({line for line in lines if line.startswith(_CPU_FIELDS)})
    except OSError:
        cpu = [platform.processor()]
    torch, build = find_spec("torch"), ""
    if torch and torch.origin:
        with suppress(OSError):
            build = Path(torch.origin).with_name("version.py").read_text()
    devices = [device for device in _GPU_DEVICES if os.path.exists(device)]
    return [platform.machine(), cpu, build, devices, os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")]
