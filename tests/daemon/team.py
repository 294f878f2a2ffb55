"""A daemon with users, who reach it over TCP."""

import asyncio
import contextlib

import httpx
from prometheus_client.parser import text_string_to_metric_families

from kogd.keys import KeyStore
from kogd_comm.wire.client import DaemonClient
from kogd_comm.wire.curve import ClientKeys, public_key_of
from kogd_comm.wire.messages import Chunk
from tests.daemon.harness import PATIENCE_S, Kogd, eventually, free_port, request

ENDLESS = 120_000  # tokens; the tiny model takes far longer over them than any test waits


class Team(Kogd):
    def __init__(self, home, *flags, **variables):
        super().__init__(home, **variables)
        store = KeyStore(home / "keys.json")
        daemon_key = public_key_of(store.secret_key())
        self.keys = {user: ClientKeys(daemon_key, store.add_key(user)) for user in ("ada", "bo", "cy")}
        self.token = store.add_token("ada")
        self.remote_address, self.http = f"tcp://127.0.0.1:{free_port()}", f"127.0.0.1:{free_port()}"
        self.serving = self.start("serve", "--listen", self.remote_address, "--http", self.http, *flags)

    def wait_for_workers(self):
        def completing():
            assert self.serving.poll() is None, self.serving.stderr.read()
            workers = [worker for worker in getattr(self.report(), "workers", ()) if worker.purpose == "complete"]
            return all(worker.state == "ready" for worker in workers) and workers

        return eventually(completing)

    def together(self, conversation):
        """Runs `conversation(ada, bo, cy)`, each a client."""

        async def main():
            with contextlib.ExitStack() as stack:
                clients = [DaemonClient(self.remote_address, keys=keys) for keys in self.keys.values()]
                for client in clients:
                    stack.callback(client.close)
                try:
                    return await asyncio.wait_for(conversation(*clients), PATIENCE_S)
                finally:
                    for task in asyncio.all_tasks() - {asyncio.current_task()}:
                        task.cancel()

        return asyncio.run(main())

    def metric(self, name, **labels):
        reply = httpx.get(
            f"http://{self.http}/metrics", headers={"Authorization": f"Bearer {self.token}"}, trust_env=False
        )
        samples = [sample for family in text_string_to_metric_families(reply.text) for sample in family.samples]
        values = [each.value for each in samples if each.name == name and labels.items() <= each.labels.items()]
        assert values, reply.text
        return sum(values)


class Stream:
    """A request that runs in the background."""

    def __init__(self, client, **fields):
        self.text, self.id = "", None
        self.has_text = asyncio.Event()
        self.task = asyncio.create_task(self._read(client, request(**fields)))

    async def started(self):
        await self.has_text.wait()
        return self

    async def goes_on(self):
        self.has_text.clear()
        await self.has_text.wait()

    async def _read(self, client, message):
        async with contextlib.aclosing(client.complete(message, on_sent=self._sent)) as replies:
            async for reply in replies:
                if isinstance(reply, Chunk):
                    self.text += reply.text
                    self.has_text.set()
        return reply

    def _sent(self, request_id):
        self.id = request_id


async def until(client, condition):
    while not condition(report := await client.status()):
        await asyncio.sleep(0.02)
    return report
