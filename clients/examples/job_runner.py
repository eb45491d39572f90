"""A job runner that forks a child for each job, as RQ does.

FOOTFALL_SERVER=127.0.0.1:7440 python job_runner.py
"""

import os
import sys
import traceback

from footfall import Client

ff = Client()
ff.declare("emails", kind="events", max_window="1h")


def send_newsletter(campaign: str, recipient_count: int) -> None:
    for recipient in range(recipient_count):
        ff.add("emails", campaign, item=recipient)


def run_job(campaign: str, recipient_count: int) -> int:
    """Returns the child's process id."""
    if process_id := os.fork():
        return process_id
    status = 1
    try:
        # `os._exit` skips the exit handlers, so the child must flush. The parent's client stays open.
        with ff:
            send_newsletter(campaign, recipient_count)
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def main() -> None:
    jobs = {"spring": 1000, "summer": 250, "autumn": 40}
    process_ids = [run_job(campaign, recipient_count) for campaign, recipient_count in jobs.items()]
    if failure_count := sum(os.waitpid(process_id, 0)[1] != 0 for process_id in process_ids):
        sys.exit(f"{failure_count} of {len(jobs)} jobs failed")
    with ff.pipeline() as pipeline:  # one round trip
        counts = {campaign: pipeline.count("emails", key=campaign, window="1h") for campaign in jobs}
    for campaign, count in counts.items():
        print(campaign, count.result())


if __name__ == "__main__":
    main()
