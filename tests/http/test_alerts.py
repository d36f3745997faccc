import re

import yaml

from tests.kit import ROOT


def test_an_alert_fires_for_each_timestamp_that_was_never_reported():
    (group,) = yaml.safe_load((ROOT / "infra" / "alerts.yml").read_text())["groups"]
    expressions = " ".join(rule["expr"] for rule in group["rules"])
    timestamps = set(re.findall(r"ragline_\w+_timestamp_seconds", expressions))
    assert timestamps and all(f"absent({name})" in expressions for name in timestamps)
