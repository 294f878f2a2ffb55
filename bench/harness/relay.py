"""A TCP relay that simulates a slow link, and counts the bytes that cross it."""

import asyncio
import contextlib
from dataclasses import dataclass
from typing import Literal

Direction = Literal["up", "down"]
_PACKET_BYTES = 1448


@dataclass
class OneWayBurst:
    """Bytes that went one way, with none going the other way between them."""

    direction: Direction
    content: bytearray


class Relay:
    def __init__(self, target_port: int, round_trip_s: float = 0.040, bits_per_s: float = 5e6) -> None:
        self._target_port, self._delay_s, self._bits_per_s = target_port, round_trip_s / 2, bits_per_s
        self._links: list[asyncio.Task[None]] = []
        self.turns: list[OneWayBurst] = []

    async def start(self) -> str:
        """Returns the address for clients."""
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        return f"tcp://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"

    def byte_count(self, direction: Direction) -> int:
        return sum(len(turn.content) for turn in self.turns if turn.direction == direction)

    def cut(self) -> None:
        """Ends the open connections, and loses what was on its way."""
        while self._links:
            self._links.pop().cancel()

    def freeze(self) -> None:
        """Stops delivering, while the TCP connection stays open at both ends."""
        self._delay_s = 24 * 3600

    def close(self) -> None:
        self._server.close()
        self.cut()

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._links.append(asyncio.create_task(self._link(reader, writer)))

    async def _link(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError):
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._target_port)
            with contextlib.closing(far_writer):
                await asyncio.gather(self._carry("up", reader, far_writer), self._carry("down", far_reader, writer))

    async def _carry(self, direction: Direction, source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
        loop = asyncio.get_running_loop()
        in_flight: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue()

        async def deliver() -> None:
            while (arrival := await in_flight.get())[1]:
                await asyncio.sleep(arrival[0] - loop.time())
                sink.write(arrival[1])
            sink.close()

        async with asyncio.TaskGroup() as group:
            group.create_task(deliver())
            free_at = 0.0
            with contextlib.suppress(OSError):
                while packet := await source.read(_PACKET_BYTES):
                    if not self.turns or self.turns[-1].direction != direction:
                        self.turns.append(OneWayBurst(direction, bytearray()))
                    self.turns[-1].content += packet
                    free_at = max(free_at, loop.time()) + 8 * len(packet) / self._bits_per_s
                    in_flight.put_nowait((free_at + self._delay_s, packet))
            in_flight.put_nowait((0.0, b""))
