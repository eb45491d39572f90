"""The types that editors show. `make lint` checks this file with mypy."""

from collections.abc import AsyncIterator, Iterator
from datetime import timedelta
from typing import assert_type

from footfall import AsyncClient, Client, Count, Decision, Limit, PipelineResult, Selection, Stats
from footfall_protocol.replies import CounterInfo, ServerInfo

type Id = int | str | bytes
type StatsByWindow = dict[float | timedelta | str, Stats]


def use_client(ff: Client) -> None:
    ff.declare("c", window="5m")
    ff.declare("c", windows="5m")  # type: ignore[call-arg]
    ff.count("c", window=b"5m")  # type: ignore[arg-type]
    assert_type(ff.count("c", window="5m"), Count)
    assert_type(ff.count("c", also_in=[Selection(day="today", tz="UTC")]), Count)
    assert_type(ff.check("c", ["a", 1], limits=[Limit("1m", count=3)]), Decision)
    assert_type(ff.users("c"), Iterator[Id])
    assert_type(ff.add("c", 1), None)
    assert_type(ff.add("c", 1, windows=[1]), StatsByWindow)
    assert_type(ff.info(), ServerInfo)
    with ff.pipeline() as pipeline:
        assert_type(pipeline.count("c"), PipelineResult[Count])
        assert_type(pipeline.record("c", 1), PipelineResult[None])
        assert_type(pipeline.users("c").result(), list[Id])


async def use_async_client(ff: AsyncClient) -> None:
    assert_type(await ff.count("c"), Count)
    assert_type(ff.users("c"), AsyncIterator[Id])
    assert_type(await ff.record("c", 1), None)
    assert_type(await ff.info("c"), CounterInfo)
    async with ff.pipeline() as pipeline:
        assert_type(pipeline.add("c", 1, windows=[1]).result(), StatsByWindow)
