"""Each fault fires its alert and no other, as promtool judges it."""

import subprocess

import pytest
import yaml

from tests.install.monitoring import ALERTS, alert_rules
from tests.programs import require

GPU = 'flavor="", resource="gpu"'
FAULT_BEGINS, END = 10, 60
"""In minutes."""
GONE = None
RISING = "0+1"

# The replicas a and b, and the bridges c and d. One queue lends to another, and has just got work.
HEALTHY = {
    'up{job="rackwise", instance="a"}': 1,
    'up{job="rackwise", instance="b"}': 1,
    'up{job="rackwise-bridge", instance="c"}': 1,
    'up{job="rackwise-bridge", instance="d"}': 1,
    'rackwise_writer{instance="a"}': 1,
    'rackwise_writer{instance="b"}': 0,
    'rackwise_store_fault{code="STORE_FULL"}': 0,
    'rackwise_store_fault{code="COMPACTION_REFUSED"}': 0,
    "rackwise_stale_sources{}": 0,
    "rackwise_planning_errors_total{}": 0,
    'rackwise_call_seconds_count{outcome="OK"}': RISING,
    'rackwise_call_seconds_count{outcome="OVERLOADED"}': 0,
    'rackwise_events_total{outcome="applied"}': RISING,
    'rackwise_events_total{outcome="refused"}': 0,
    "rackwise_repair_paused{}": 0,
    'rackwise_workloads{state="evicting"}': 0,
    'rackwise_decisions_total{kind="evicted"}': 0,
    'rackwise_queue_longest_wait_seconds{queue="lender"}': 30,
    'rackwise_queue_longest_wait_seconds{queue="borrower"}': 9000,
    f'rackwise_queue_used{{queue="lender", {GPU}}}': 0,
    f'rackwise_queue_share{{queue="lender", {GPU}}}': 8,
    f'rackwise_queue_used{{queue="borrower", {GPU}}}': 16,
    f'rackwise_queue_share{{queue="borrower", {GPU}}}': 8,
    f'rackwise_queue_borrowed{{queue="borrower", {GPU}}}': 8,
    'rackwise_bridge_active{instance="c"}': 1,
    'rackwise_bridge_active{instance="d"}': 0,
    'rackwise_bridge_ready{instance="c"}': 1,
    'rackwise_bridge_ready{instance="d"}': 1,
    'rackwise_bridge_watch_current{resource="pods"}': 1,
    'rackwise_bridge_watch_forbidden{resource="pods"}': 0,
    "rackwise_bridge_refused_objects{}": 0,
    "rackwise_bridge_bind_failures_total{}": 0,
}
LONG_WAIT = {'longest_wait_seconds{queue="lender"}': 9000}

# Each fault gives new values to the series whose names hold these texts.
CASES = {
    "healthy": ({}, None),
    "no replica answers": ({'job="rackwise"': 0, "rackwise_writer": GONE}, "Down"),
    "no replica is found": ({'job="rackwise"': GONE, "rackwise_writer": GONE}, "Down"),
    "a follower is down": ({'job="rackwise", instance="b"': 0}, "ReplicaDown"),
    "a failover": ({'writer{instance="a"': 0, 'writer{instance="b"': 1}, None),
    "no writer": ({"rackwise_writer": 0}, "NoWriter"),
    "a full store": ({"STORE_FULL": 1}, "StoreFault"),
    "no compaction": ({"COMPACTION_REFUSED": 1}, "CompactionRefused"),
    "a silent source": ({"stale_sources": 1}, "SourceStale"),
    "a bug": ({"planning_errors": RISING}, "PlanningErrors"),
    "too many calls": ({"OVERLOADED": RISING}, "Overloaded"),
    "one burst of calls": ({"OVERLOADED": 500}, None),
    "bad events": ({'outcome="refused"': RISING}, "EventsRefused"),
    "one bad event": ({'outcome="refused"': 1}, None),
    "an outage of nodes": ({"repair_paused": 1}, "RepairPaused"),
    "victims stay": ({"evicting": 2}, "EvictionsStuck"),
    "victims come and go": ({"evicting": 2, "evicted": RISING}, None),
    "a lender waits": (LONG_WAIT, "QueueStarved"),
    "it waits at its share": (LONG_WAIT | {'used{queue="lender"': 8}, None),
    "it waits, and nobody borrows": (LONG_WAIT | {'used{queue="borrower"': 8, "borrowed": 0}, None),
    "no bridge is installed": ({"bridge": GONE}, None),
    "no bridge answers": ({'job="rackwise-bridge"': 0, "rackwise_bridge_": GONE}, "BridgeDown"),
    "no bridge has the lease": ({"bridge_active": 0}, "BridgeDown"),
    "only the standby is ready": ({'ready{instance="c"': 0}, "BridgeDown"),
    "the standby is down": ({'bridge", instance="d"': 0}, "BridgeStandbyDown"),
    "a kind cannot be read": ({"watch_current": 0}, "BridgeWatchStale"),
    "a kind is withheld": ({"watch_current": 0, "watch_forbidden": 1}, None),
    "refused objects": ({"refused_objects": 3}, "BridgeObjectsRefused"),
    "binds fail": ({"bind_failures": RISING}, "BridgeBindsFailing"),
}


def history(name, fault):
    """In promtool's notation, a sample each minute."""
    changed = [value for text, value in fault.items() if text in name]
    if not changed:
        return f"{HEALTHY[name]}x{END}"
    after = "stale" if changed[0] is GONE else f"{changed[0]}x{END - FAULT_BEGINS}"
    return f"{HEALTHY[name]}x{FAULT_BEGINS - 1} {after}"


def firing(minute, alert):
    samples = [{"labels": f'{{alertname="Rackwise{alert}"}}', "value": 1}] if alert else []
    expression = 'group by (alertname) (ALERTS{alertstate="firing"})'
    return {"expr": expression, "eval_time": f"{minute}m", "exp_samples": samples}


@pytest.mark.parametrize(("fault", "alert"), CASES.values(), ids=CASES)
def test_what_fires(tmp_path, fault, alert):
    assert all(any(text in name for name in HEALTHY) for text in fault)
    series = [{"series": name, "values": history(name, fault)} for name in HEALTHY]
    checks = [firing(FAULT_BEGINS, None), firing(END, alert)]
    test = {"interval": "1m", "input_series": series, "promql_expr_test": checks}
    path = tmp_path / "test.yaml"
    path.write_text(yaml.safe_dump({"rule_files": [str(ALERTS)], "tests": [test]}))
    ran = subprocess.run(
        [require("promtool"), "test", "rules", path], capture_output=True, text=True
    )
    assert ran.returncode == 0, ran.stdout + ran.stderr


def test_every_alert_has_a_case_and_a_row_in_the_manual():
    names = {rule["alert"] for rule in alert_rules()}
    assert names == {f"Rackwise{alert}" for _, alert in CASES.values() if alert}
    manual = (ALERTS.parents[2] / "docs" / "monitoring.md").read_text()
    assert [name for name in names if f"`{name}`" not in manual] == []


def test_the_prometheus_of_compose_loads_them():
    config = ALERTS.parents[1] / "prometheus.yaml"
    report = subprocess.check_output([require("promtool"), "check", "config", config], text=True)
    assert f"{len(alert_rules())} rules found" in report
