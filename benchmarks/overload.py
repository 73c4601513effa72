"""Offers `dusknet serve` twice the pictures that it can take, among clients that misbehave, all on loopback.

python benchmarks/overload.py [SECONDS [THREADS]]

It runs the codes model for SECONDS (default: 600). It fails unless each accepted picture gets its own boxes, each bad
request gets its proper refusal, health always answers, and memory stays flat. Memory is read on Linux only.
"""

import asyncio
import io
import json
import random
import re
import sys
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

import dusknet

from serving import body_length, clients, post, post_form, running
from timing import ms, print_table

PARCEL = Path(__file__).resolve().parents[1] / "docs/parcel.jpg"
FAULTS_A_SECOND, MOST_CONNECTIONS, MOST_GROWTH_MB = 8, 500, 10


def distinct_pictures(count):
    """Crops of one photo, so that no two have the same boxes."""
    photo = Image.open(PARCEL)
    for index in range(count):
        photo.crop((index, 2 * index % 31, *photo.size)).save(file := io.BytesIO(), "JPEG")
        yield file.getvalue()


def get(path):
    return f"GET {path} HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n".encode()


class Load:
    """Sends each request on a connection of its own, and keeps the times of each kind's outcomes."""

    def __init__(self, port, pictures, expected):
        self.port, self.requests, self.expected = port, list(map(post_form, pictures)), expected
        self.times, self.faults, self.megabytes = defaultdict(list), [], []
        self.random, whole = random.Random(0), self.requests[0]
        self.misbehaviours = [  # a name, what is sent, the outcomes that are right, and whether it waits for one
            ("truncated picture", post_form(pictures[0][:3000]), {400, 503}, True),
            ("not a picture", post(self.random.randbytes(50_000)), {400, 503}, True),
            ("too many pixels", post(b"P6 9000 9000 255 "), {413, 503}, True),
            ("oversized body", post(bytes(10**6), length=10**9), {413, 503}, True),
            ("stalls in the headers", whole[:30], {"dropped"}, True),
            ("stalls in the body", whole[:-5000], {408, 503}, True),
            ("hangs up in the body", whole[:-5000], {"hung up"}, False),
            ("hangs up in the queue", whole, {"hung up"}, False),
        ]

    async def exchange(self, name, request, right, waits=True):
        """Gives the body of a successful answer."""
        start, outcome, body = time.perf_counter(), "dropped" if waits else "hung up", b""
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        try:
            with suppress(ConnectionError, asyncio.IncompleteReadError):
                async with asyncio.timeout(30):
                    writer.write(request)
                    await writer.drain()
                    if waits:
                        head = await reader.readuntil(b"\r\n\r\n")
                        body = await reader.readexactly(body_length(head))
                        outcome = int(head.split()[1])
        except TimeoutError:
            outcome = "no answer"
        finally:
            writer.close()
        self.times[name, str(outcome)].append(time.perf_counter() - start)
        if outcome not in right:
            self.faults.append(f"{name}: {outcome}")
        return body if outcome == 200 else None

    async def picture(self):
        index = self.random.randrange(len(self.requests))
        body = await self.exchange("picture", self.requests[index], {200, 503})
        if body and json.loads(body)["objects"] != self.expected[index]:
            self.faults.append(f"picture {index}: wrong boxes")

    async def misbehave(self):
        await self.exchange(*self.random.choice(self.misbehaviours))

    async def watch(self):
        await self.exchange("health", get("/health"), {200})
        metrics = await self.exchange("metrics", get("/metrics"), {200})
        self.megabytes += [float(n) / 1e6 for n in re.findall(rb"\nprocess_resident_memory_bytes (.*)", metrics or b"")]

    async def run(self, rate, seconds):
        """An open loop: requests leave on time, however slowly they are answered."""
        start, connections = time.perf_counter(), asyncio.Semaphore(MOST_CONNECTIONS)

        async def steadily(send, rate):
            for index in range(int(rate * seconds)):
                await asyncio.sleep(start + index / rate - time.perf_counter())
                await connections.acquire()
                group.create_task(send()).add_done_callback(lambda _: connections.release())

        async with asyncio.TaskGroup() as group:
            for send, each in ((self.picture, rate), (self.misbehave, FAULTS_A_SECOND), (self.watch, 2)):
                group.create_task(steadily(send, each))


def main(seconds=600, threads=None):
    model, pictures = dusknet.load("codes", threads=threads), list(distinct_pictures(50))
    expected = [model.detect(picture).to_json() for picture in pictures]
    assert len(set(map(str, expected))) == len(pictures)
    command = f"-m dusknet serve --model codes --threads {model.threads} --port 0"
    with running(*command.split()) as (server, port):
        capacity = len(clients(port, 8, list(map(post_form, pictures)), 5)) / 5
        load = Load(port, pictures, expected)
        asyncio.run(load.run(2 * capacity, seconds))

    print(f"It takes {capacity:.0f} pictures a second, and was offered {2 * capacity:.0f} for {seconds} s.\n")
    rows = [[*key, len(t), *map(ms, 1e3 * np.percentile(t, [50, 99, 100]))] for key, t in sorted(load.times.items())]
    print_table(["Request", "Outcome", "Count", "Median, ms", "99th percentile, ms", "Longest, ms"], rows)
    if load.megabytes:
        tenths = [np.median(part) for part in np.array_split(load.megabytes, 10)]
        print("\nResident MB in each tenth of the run:", *(f"{each:.0f}" for each in tenths))
        if tenths[-1] - tenths[1] > MOST_GROWTH_MB:
            load.faults.append("memory grew")
    if server.returncode and sys.platform != "win32":
        load.faults.append(f"the server's exit code is {server.returncode}")
    sys.exit("\n".join(sorted(set(load.faults))) or None)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
