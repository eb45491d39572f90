"""`deploy/alerts.yml` under `promtool test rules`."""

import json
import re
import subprocess
from pathlib import Path

from tests.web.support import find_program, parse_samples

RULES = Path(__file__).parents[2] / "deploy/alerts.yml"
FAST, SLOW = "0+100x90", "0+90x90"


def create_histogram(name, labels, fast_values):
    return {
        f'{name}_bucket{{{labels}le="{bound}"}}': values
        for bound, values in (("0.1", fast_values), ("0.3", FAST), ("+Inf", FAST))
    }


REQUESTS = ("footfall_server_request_duration_seconds", 'method="count",')
COMMITS = ("footfall_server_commit_duration_seconds", "")
# A value for each minute, up to the evaluation at 90 minutes.
HEALTHY_SERIES = {
    'up{job="footfall"}': "1x90",
    "footfall_server_storage_failing": "0x90",
    "footfall_server_memory_bytes": "79x90",
    "footfall_server_memory_limit_bytes": "100x90",
    'footfall_server_refusals_total{code="storage"}': "0x90",
    'footfall_server_refusals_total{code="bad_window"}': "0+1x90",
    'footfall_refused_events_total{counter="busy",code="too_old"}': "0x87 1x2",
    'footfall_accepted_events_total{counter="busy"}': "0+600x90",
    'footfall_accepted_events_total{counter="quiet"}': "0+1x60 60x29",
    "footfall_server_unread_counters": "0x90",
    'footfall_partition_held{partition="0"}': "1x90",
    'footfall_partition_held{partition="1"}': "0x90",
    'footfall_partition_lag_entries{partition="0"}': "3x90",
    **create_histogram(*REQUESTS, FAST),
    **create_histogram(*COMMITS, FAST),
}
FAULTS = [
    ("FootfallDown", {'up{job="footfall"}': "1x80 0x9"}),
    ("FootfallStorageFailing", {"footfall_server_storage_failing": "0x80 1x9"}),
    ("FootfallMemoryNearCap", {"footfall_server_memory_bytes": "81x90"}),
    ("FootfallDroppingWrites", {'footfall_server_refusals_total{code="storage"}': "0x88 1x1"}),
    ("FootfallRefusingEvents", {'footfall_refused_events_total{counter="busy",code="too_old"}': "0+1x90"}),
    ("FootfallSenderStopped", {'footfall_accepted_events_total{counter="busy"}': "0+600x70 42000x19"}),
    ("FootfallSlowRequests", create_histogram(*REQUESTS, SLOW)),
    ("FootfallSlowCommits", create_histogram(*COMMITS, SLOW)),
    ("FootfallCountersUnread", {"footfall_server_unread_counters": "2x90"}),
    ("FootfallPartitionBehind", {'footfall_partition_lag_entries{partition="0"}': "20000x90"}),
    ("FootfallPartitionBehind", {'footfall_partition_lag_entries{partition="0"}': "3x70"}),
]


def create_case(alerts, changed_series):
    return {
        "name": str(alerts),
        "interval": "1m",
        "input_series": [
            {"series": name, "values": values} for name, values in (HEALTHY_SERIES | changed_series).items()
        ],
        "promql_expr_test": [
            {
                "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
                "eval_time": "90m",
                "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1} for alert in alerts],
            }
        ],
    }


def test_each_fault_fires_only_its_alert(tmp_path):
    assert {alert for alert, _ in FAULTS} == set(re.findall(r"alert: (\w+)", RULES.read_text()))
    cases = [create_case([], {}), *(create_case([alert], series) for alert, series in FAULTS)]
    (tmp_path / "tests.yml").write_text(json.dumps({"rule_files": [str(RULES)], "tests": cases}))
    run = subprocess.run(
        [find_program("promtool"), "test", "rules", tmp_path / "tests.yml"], capture_output=True, text=True
    )
    assert run.returncode == 0, run.stdout + run.stderr


def test_rules_name_only_exported_metrics(client, http):
    client.create("online")
    exported = {labels[0] for labels in parse_samples(http.get("/metrics").text)}
    assert set(re.findall(r"footfall_(?!partition)\w+", RULES.read_text())) <= exported
