import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from servers import KEY, Client


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGTERM")
def test_serves_several_models_with_the_json_of_detect_until_sigterm(run):
    (expected,) = json.loads(run("detect a.png --weights net.weights --threshold 0.3 --json -").out)
    Path("key").write_text(KEY)
    Path("runs/birds").mkdir(parents=True)
    shutil.copy("net.cfg", "runs/birds")
    shutil.copy("net.weights", "runs/birds/net_best.weights")
    models = "--model runs/birds/ --model net.weights --model again=net.weights"
    line = f"-m dusknet serve {models} --threshold 0.3 --port 0 --key-file key"
    with subprocess.Popen([sys.executable, *line.split()], stderr=subprocess.PIPE, text=True) as server:
        try:
            words, _, url = server.stderr.readline().strip().rpartition(" ")
            assert words == "Serving birds, net, again at" and url.startswith("http://127.0.0.1:")
            with Client(url) as client:
                files = {"image": ("a.png", Path("a.png").read_bytes())}
                assert client.post("/detect?model=again", files=files, data={"api_key": KEY}).json() == expected
        finally:
            server.terminate()
        assert (server.stderr.read(), server.wait(30)) == ("", 0)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--model net.weights --port 0.0.0.0:0", "needs a key"),
        ("--model net.weights --key-file missing", "missing: cannot read it"),
        ("--model net.weights --model net.weights", "the name net is taken; give another, as in --model other=net."),
        ("--model list=net.weights", "the name list is taken"),
        ("--model net.weights --model b=net.weights --names net.names", "for one model"),
        ("--weights net.weights --threshold 25", "threshold should be less than or equal to 1"),
        ("--weights net.weights --classes unicorn", "the model has no class unicorn"),
    ],
)
def test_bad_options_are_refused_before_a_port_opens(run, monkeypatch, words, message):
    monkeypatch.setattr("socket.create_server", None)
    assert message in run(f"serve {words}", expect=1).err
