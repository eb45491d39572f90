import shutil
import socket

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

MAY_2015 = 1_431_000_000  # on the edge of a minute
MARKUP = '<img src=x onerror="document.title=1">&amp;/?#"\\\n é'


def find_program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not on PATH")


def parse_samples(text):
    """Each value, by its metric's name followed by its labels' values in the order of their names."""
    return {
        (sample.name, *(value for _, value in sorted(sample.labels.items()))): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


def connect(server):
    return socket.create_connection(("127.0.0.1", int(server.http_url.rpartition(":")[2])), timeout=30)


def create_http_client(server, token=None, **options):
    headers = {"authorization": f"Bearer {token}"} if token else {}
    return httpx.Client(base_url=server.http_url, headers=headers, trust_env=False, timeout=60, **options)
