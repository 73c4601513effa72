"""Times `dusknet serve` on loopback against `stream`, `detect`, and a plain FastAPI service around OpenCV 4.

python benchmarks/serving.py WEIGHTS [SECONDS]

The cfg and the names lie beside WEIGHTS. It needs the serve extra, FastAPI and OpenCV 4. The clients run on the same
cores as the servers. Contestants take turns for three rounds of SECONDS (default: 5), and all rounds count.
"""

import itertools
import re
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np

import dusknet

from timing import SHARED, machine, ms, print_table

CLIENTS, ROUNDS = 8, 3


def post(body, kind="image/jpeg", length=None):
    """A whole request. The clients write bytes to sockets, since an HTTP library would take its share of the cores."""
    headers = f"Host: 127.0.0.1\r\nContent-Type: {kind}\r\nContent-Length: {length or len(body)}"
    return f"POST /detect HTTP/1.1\r\n{headers}\r\n\r\n".encode() + body


def post_form(picture):
    """A request with the picture in a form, as DeepStack's clients send it."""
    boundary = "5b1f0c7e9a2d4c68b3e1f7a09d6c2e48"
    heading = f'--{boundary}\r\nContent-Disposition: form-data; name="image"; filename="image"\r\n\r\n'
    body = heading.encode() + picture + f"\r\n--{boundary}--\r\n".encode()
    return post(body, f"multipart/form-data; boundary={boundary}")


def body_length(headers):
    return int(re.search(rb"content-length: (\d+)", headers)[1])


@contextmanager
def running(*words):
    """Runs a Python command that prints its address on standard error, and gives the process and its port."""
    with subprocess.Popen([sys.executable, *map(str, words)], stderr=subprocess.PIPE, text=True) as process:
        try:
            line = process.stderr.readline()
            assert "http://127.0.0.1:" in line, line + process.stderr.read()
            threading.Thread(target=lambda: sys.stderr.writelines(process.stderr), daemon=True).start()
            yield process, int(line.rpartition(":")[2])
        finally:
            process.terminate()


def serve_with_opencv(weights, width, height):
    """The service that one would write in ten minutes. A DetectionModel is not thread-safe, so it has a lock."""
    import cv2
    import uvicorn
    from fastapi import FastAPI, UploadFile

    model, lock, app = (
        cv2.dnn.DetectionModel(weights, str(Path(weights).with_suffix(".cfg"))),
        threading.Lock(),
        FastAPI(),
    )
    model.setInputParams(scale=1 / 255, size=(int(width), int(height)), swapRB=True)

    @app.post("/detect")
    def detect(image: UploadFile):
        pixels = cv2.imdecode(np.frombuffer(image.file.read(), np.uint8), cv2.IMREAD_COLOR)
        with lock:
            found = zip(*model.detect(pixels, 0.25, 0.45), strict=True)
        return {"objects": [{"class_id": int(c), "confidence": float(s), "box": box.tolist()} for c, s, box in found]}

    listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    print(f"http://127.0.0.1:{listener.getsockname()[1]}", file=sys.stderr, flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])


def repeat(work, items, seconds):
    """The seconds that `work` takes on each item in turn, until the time is up."""
    times, end = [], time.perf_counter() + seconds
    for item in itertools.cycle(items):
        if (start := time.perf_counter()) > end:
            break
        work(item)
        times.append(time.perf_counter() - start)
    return times


def clients(port, count, requests, seconds):
    """The latencies that `count` clients see. Each sends its next picture when the last is answered."""

    def client(index):
        with socket.create_connection(("127.0.0.1", port), timeout=30) as connection, connection.makefile("rb") as file:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

            def exchange(request):
                connection.sendall(request)
                headers = b"".join(itertools.takewhile(bytes.strip, file))
                assert b'"objects"' in file.read(body_length(headers))

            first = index * len(requests) // count
            return repeat(exchange, requests[first:] + requests[:first], seconds)

    with ThreadPoolExecutor(count) as pool:
        return list(itertools.chain.from_iterable(pool.map(client, range(count))))


def streamed(model, pictures, seconds):
    """A NaN for each picture that `stream` finishes, since it has no latency to report."""
    end = time.perf_counter() + seconds
    sources = itertools.takewhile(lambda _: time.perf_counter() < end, itertools.cycle(pictures))
    return [np.nan for _ in model.stream(sources)]


def main(weights, seconds=5):
    pictures = [path.read_bytes() for path in sorted((SHARED / "data/coco80/images").glob("*.jpg"))]
    model, forms, bodies = dusknet.load(weights), list(map(post_form, pictures)), list(map(post, pictures))
    with (
        running("-m", "dusknet", "serve", "--weights", weights, "--port", 0) as (_, ours),
        running(__file__, "opencv", weights, *model.size) as (_, theirs),
    ):
        contestants = {
            "`Model.stream`": lambda s: streamed(model, pictures, s),
            f"`dusknet serve`, {CLIENTS} clients": lambda s: clients(ours, CLIENTS, forms, s),
            f"FastAPI and OpenCV 4, {CLIENTS} clients": lambda s: clients(theirs, CLIENTS, forms, s),
            "`Model.detect`": lambda s: repeat(model.detect, pictures, s),
            "`dusknet serve`, one client": lambda s: clients(ours, 1, forms, s),
            "`dusknet serve`, one client, without a form": lambda s: clients(ours, 1, bodies, s),
            "FastAPI and OpenCV 4, one client": lambda s: clients(theirs, 1, forms, s),
        }
        times, spent = {name: [] for name in contestants}, dict.fromkeys(contestants, 0.0)
        for run in contestants.values():
            run(0.5)
        for _, (name, run) in itertools.product(range(ROUNDS), contestants.items()):
            time.sleep(0.15)  # the last contestant's threads stop spinning
            start = time.perf_counter()
            times[name] += run(float(seconds))
            spent[name] += time.perf_counter() - start

    rates = [len(times[name]) / spent[name] for name in contestants]
    latencies = [1e3 * np.percentile(each, [50, 99]) for each in times.values()]
    cells = (["" if np.isnan(value) else ms(value) for value in each] for each in latencies)
    print(f"{machine(model.threads)}\n")
    print_table(
        ["", "Pictures a second", "Median, ms", "99th percentile, ms"],
        [[name, f"{rate:.1f}", *each] for name, rate, each in zip(contestants, rates, cells, strict=True)],
    )
    print(f"\nUnder load: {rates[1] / rates[0]:.0%} of `stream`, and {rates[1] / rates[2]:.1f}x OpenCV's service.")
    with_form, without = (each[0] - latencies[3][0] for each in latencies[4:6])
    print(f"At the median, a lone request takes {with_form:.2f} ms more than `detect`; without a form, {without:.2f}.")


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    serve_with_opencv(*sys.argv[2:]) if sys.argv[1] == "opencv" else main(*sys.argv[1:])
