"""The limits of a container."""

from ragline.pipeline.system import machine


def test_a_containers_quota_limits_the_cores(tmp_path):
    unlimited = machine.cores(tmp_path)
    for quota, expected in [("50000 100000", 1), ("max 100000", unlimited)]:
        (tmp_path / "cpu.max").write_text(quota)
        assert machine.cores(tmp_path) == expected


def test_a_containers_memory_limit_counts(tmp_path):
    (tmp_path / "memory.max").write_text("max\n")
    assert machine.memory(tmp_path) > 2**29
    (tmp_path / "memory.max").write_text("1000\n")
    assert machine.memory(tmp_path) == 1000
