"""An asyncio game server that knows who is online in each room and on each platform.

    python game_server.py 127.0.0.1:7440 9000

A player connects and sends `NAME ROOM PLATFORM`. That line and every later one is a heartbeat, answered with the
number of players in the room, on the platform and in the game. Disconnecting logs the player out of that room.
"""

import asyncio
import sys
from functools import partial

from footfall import AsyncClient


async def serve_player(ff: AsyncClient, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    line = await reader.readline()
    if len(line.split()) != 3:
        writer.write(b"send NAME ROOM PLATFORM\n")
        writer.close()
        return
    player, room, platform = line.split()
    try:
        while line:
            async with ff.pipeline() as pipeline:
                pipeline.record("players", player, tags={"room": room, "platform": platform})
                filters = [{"room": room}, {"platform": platform}, None]
                counts = [pipeline.count("players", where=where) for where in filters]
            here, on_platform, everywhere = (count.result() for count in counts)
            writer.write(f"{here} here, {on_platform} on this platform, {everywhere} online\n".encode())
            await writer.drain()
            line = await reader.readline()
    finally:
        try:
            await ff.leave("players", player, tags={"room": room})
        finally:
            writer.close()


async def main(footfall_address: str, port: str) -> None:
    async with AsyncClient(footfall_address) as ff:
        # A player whose connection dies silently drops out a minute after the last heartbeat.
        ff.declare("players", kind="fixed", window="1m", metric_tags=["platform"])
        async with await asyncio.start_server(partial(serve_player, ff), "127.0.0.1", int(port)) as server:
            print("game on port", server.sockets[0].getsockname()[1], flush=True)
            await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
