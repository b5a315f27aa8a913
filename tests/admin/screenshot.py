"""`python -m tests.admin.screenshot` makes docs/screenshot.png, from a made-up cluster."""

import random
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

from rackwise import Policy, Queue, Reservation, Topology
from tests.admin.browser import chromium
from tests.admin.clusters import gang, node, queue, running
from tests.admin.support import Site

DIVISIONS = ["pretrain", "vision", "speech", "agents", "safety"]
TEAMS = [f"{division}-{index}" for division in DIVISIONS for index in range(1, 21)]
JOBS = ["ablation", "distill", "finetune", "sweep", "eval", "rlhf", "scaling", "embed"]
HOUR = timedelta(hours=1)


def cluster():
    choose, now = random.Random(3), datetime.now(UTC)
    racks = {
        f"rack-{block}{rack}": [
            node(f"gpu-{block}{rack}-{index}", f"block-{block}", f"rack-{block}{rack}")
            for index in range(1, 17)
        ]
        for block in "abcdefgh"
        for rack in range(1, 9)
    }
    objects = [Topology(name="datacenter", levels=["block", "rack"]), Policy(name="policy")]
    objects += [Queue(name=division, parent="company") for division in DIVISIONS]
    for team in TEAMS:
        share = 1064 if team == "pretrain-1" else 72
        objects.append(queue(team, share, team.partition("-")[0], reclaims=share > 72))
        objects[-1].quotas.add(resource="cpu", share=900_000)

    def job():
        team, limit = choose.choice(TEAMS[1:]), choose.choice([2, 4, 6, 8, 12]) * HOUR
        name = f"{choose.choice(JOBS)}-{len(objects)}"
        return name, {"queue": team, "namespace": team, "time_limit": limit, "within": "rack"}

    for nodes in racks.values():
        objects += nodes
        free = nodes[: choose.choice([16, 16, 15, 14, 12, 10])]
        for each in nodes[len(free) :]:
            each.cordoned, each.not_ready = choose.random() < 0.06, choose.random() < 0.03
        while free:
            size, (name, fields) = choose.choice([1, 2, 4, 4, 8, 8]), job()
            taken, free = [each.name for each in free[:size]], free[size:]
            if taken[0].startswith("gpu-f") and choose.random() < 0.6:
                fields |= {"queue": "pretrain-1", "namespace": "pretrain-1"}
            objects.append(running(name, *taken, gpus=choose.choice([8, 8, 8, 8, 6, 4]), **fields))
            started = now - choose.uniform(0.05, 0.9) * fields["time_limit"]
            objects[-1].running.start_time = objects[-1].create_time = started
    for _ in range(299):
        name, fields = job()
        created = now - choose.uniform(0, 0.4) * HOUR
        objects.append(gang(name, choose.choice([8, 8, 12, 16]), create_time=created, **fields))
    fields = {"queue": "pretrain-1", "namespace": "pretrain-1", "time_limit": 12 * HOUR}
    objects.append(gang("frontier-run", 64, within="block", priority=100, **fields))
    nine = (now + 3 * HOUR).replace(minute=0, second=0, microsecond=0)
    down = [each.name for each in racks["rack-c2"]]
    objects.append(
        Reservation(name="firmware", start_time=nine, end_time=nine + 2 * HOUR, nodes=down)
    )
    return objects


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, Site(folder) as site, chromium() as browser:
        site.apply(*cluster())
        site.until("pretrain-1/frontier-run", "holding")
        page = browser.new_page(viewport={"width": 1440, "height": 810}, device_scale_factor=1.5)
        page.goto(f"{site.url}/#workload=pretrain-1/frontier-run")
        page.locator("#detail dt", has_text="Forecast").wait_for(timeout=300_000)
        page.screenshot(path=Path(__file__).parents[2] / "docs" / "screenshot.png")
