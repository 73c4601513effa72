"""What the fuzzers call: whatever the bytes, a reader may only succeed or raise DusknetError.

For a long, coverage-guided run: pip install atheris, then python tests/fuzzing.py cfg|weights|labels SECONDS
"""

import contextlib
import sys
import tempfile
import warnings
from pathlib import Path

REFERENCE = Path(__file__).with_name("reference")
WEIGHTED = REFERENCE / "layers/connected_bn"


def samples(kind):
    if kind == "labels":
        return [b"0 0.5 0.5 0.2 0.1\r\n1 0,5 0,5 1e-2 1 0.9\n", "\ufeff2;0.1;0.2;0.3;0.4".encode("utf-16-le")]
    files = sorted(REFERENCE.rglob("*.cfg")) if kind == "cfg" else [WEIGHTED / "net.weights"]
    return [file.read_bytes() for file in files]


def reader(kind, folder):
    """Gives a function of bytes, which tells whether they were accepted."""
    from dusknet import DusknetError
    from dusknet.formats.labels import read_labels
    from dusknet.formats.weights import read_weights
    from dusknet.layers.architecture import Architecture
    from dusknet.layers.parameters import unpack

    path, specs = Path(folder) / "input", Architecture(WEIGHTED / "net.cfg").specs_at(None)
    read = {
        "cfg": lambda: Architecture(path).build(),
        "weights": lambda: unpack(specs, read_weights(path), partial=True),
        "labels": lambda: read_labels(path, 3),
    }[kind]

    def accepts(data):
        path.write_bytes(data)
        with contextlib.suppress(DusknetError), warnings.catch_warnings(action="ignore"):
            read()
            return True
        return False

    return accepts


def main(kind, seconds):
    import atheris

    with tempfile.TemporaryDirectory() as folder:
        with atheris.instrument_imports(include=["dusknet"]):
            accepts = reader(kind, folder)
        (corpus := Path(folder, "corpus")).mkdir()
        for index, sample in enumerate(samples(kind)):
            (corpus / str(index)).write_bytes(sample)
        limits = [f"-max_total_time={seconds}", "-timeout=20", "-rss_limit_mb=2000"]
        atheris.Setup([sys.argv[0], str(corpus), *limits], lambda data: accepts(data) and None)
        atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
