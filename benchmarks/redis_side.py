"""The best recipe of Redis or Valkey for each piece of work. Trimming old data is left out, in their favour."""

import asyncio
import re
import shutil
import socket
import subprocess
import time
from collections import defaultdict
from contextlib import contextmanager, suppress

import click
import numpy as np
import psutil
import redis
import redis.asyncio

from benchmarks.driver import connect, time_round_trip
from benchmarks.workload import BUCKET_SECONDS

_PIPELINE_COMMANDS = 1000
_SLOW_UNIONS = 3


def encode_command(*words):
    texts = [str(word) for word in words]
    return (f"*{len(texts)}\r\n" + "".join([f"${len(text)}\r\n{text}\r\n" for text in texts])).encode()


def _list_bucket_keys(prefix, since, until):
    return [f"{prefix}:{bucket}" for bucket in range(since // BUCKET_SECONDS, until // BUCKET_SECONDS)]


def find_peers():
    peers = [RedisSide(program) for program in ("redis-server", "valkey-server") if shutil.which(program)]
    if not peers:
        raise click.ClickException("neither redis-server nor valkey-server is on PATH; conda-forge has both")
    return peers


class RedisSide:
    PING, PONG = encode_command("PING"), b"+PONG\r\n"
    recipe = "redis"

    def __init__(self, program):
        self._program = program
        version = subprocess.check_output([program, "--version"], text=True)
        self.name = f"{program.removesuffix('-server')} {re.search(r'v=([0-9.]+)', version)[1]}"

    @contextmanager
    def run_server(self, data=None):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        storage = ["--appendonly", "yes", "--appendfsync", "always", "--dir", data] if data else []
        flags = ["--bind", "127.0.0.1", "--port", str(self.port), "--save", "", *storage]
        start_time = time.perf_counter()
        server = subprocess.Popen([self._program, *flags], stdout=subprocess.DEVNULL)
        try:
            while server.poll() is None:
                with suppress(ConnectionError), connect(self.port) as connection:
                    if time_round_trip(connection, self.PING)[1] == self.PONG:
                        break
            self.start_seconds, self.process = time.perf_counter() - start_time, psutil.Process(server.pid)
            with redis.Redis("127.0.0.1", self.port, socket_timeout=600) as self._client:
                yield
        finally:
            server.kill()
            server.wait()

    def check(self, replies):
        assert b"-" not in replies, replies[:200]

    def create(self, kind):
        pass

    def write(self, kind, ids, times, keys, first):
        """One command for each Redis key that the batch touches."""
        ids, times, groups = ids.tolist(), times.tolist(), defaultdict(list)
        if kind == "events":
            for number, (key, at) in enumerate(zip(ids, times, strict=True), first):
                groups[f"events/{key}"] += at, number
        else:
            for prefixes in [[kind] * len(ids)] + (
                [] if keys is None else [[f"{kind}/{key}" for key in keys.tolist()]]
            ):
                for prefix, user, at in zip(prefixes, ids, times, strict=True):
                    if kind == "fixed":
                        groups[prefix] += at, user
                    else:
                        groups[f"{prefix}:{int(at // BUCKET_SECONDS)}"].append(user)
        name = {"buckets": "SADD", "sketch": "PFADD"}.get(kind, "ZADD")
        return b"".join(encode_command(name, key, *words) for key, words in groups.items())

    def write_one(self, user, at, *, stamped=True):
        return encode_command("ZADD", "fixed", at, user)

    def encode_count(self, kind, since, until):
        if kind == "sketch":
            return encode_command("PFCOUNT", *_list_bucket_keys(kind, since, until))
        return encode_command("ZCOUNT", "fixed", since, "+inf")

    def count(self, kind, since, until, key=None):
        prefix = kind if key is None else f"{kind}/{key}"
        if kind == "buckets":
            return self._client.sunionstore("union", _list_bucket_keys(prefix, since, until))
        if kind == "sketch":
            return self._client.pfcount(*_list_bucket_keys(prefix, since, until))
        return self._client.zcount(prefix, since, "+inf")

    def count_ranges(self, starts, length, members):
        for bucket, users in members.items():
            self._client.set(f"bits:{bucket}", np.packbits(np.bincount(users) > 0).tobytes())
        results = {"union": [], "bitmaps": []}
        with connect(self.port) as connection:
            for index, since in enumerate(starts):
                until = since + length * BUCKET_SECONDS
                bitmaps = encode_command("BITOP", "OR", "bits", *_list_bucket_keys("bits", since, until))
                asked = {"bitmaps": (bitmaps + encode_command("BITCOUNT", "bits"), 2)}
                if index >= len(starts) - _SLOW_UNIONS:
                    self._client.delete("union")
                    asked["union"] = (
                        encode_command("SUNIONSTORE", "union", *_list_bucket_keys("buckets", since, until)),
                        1,
                    )
                for way, request in asked.items():
                    seconds, reply = time_round_trip(connection, *request)
                    results[way].append((seconds, int(reply.rpartition(b":")[2])))
        return results

    def record_each(self, users):
        pipeline = self._client.pipeline(transaction=False)
        for user in users:
            if len(pipeline.zadd("fixed", {user: time.time()})) == _PIPELINE_COMMANDS:
                pipeline.execute()
        pipeline.execute()

    def record_each_async(self, users):
        async def send():
            async with redis.asyncio.Redis(host="127.0.0.1", port=self.port) as client:
                pipeline = client.pipeline(transaction=False)
                for user in users:
                    if len(pipeline.zadd("fixed", {user: time.time()})) == _PIPELINE_COMMANDS:
                        await pipeline.execute()
                await pipeline.execute()

        asyncio.run(send())
