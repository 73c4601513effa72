"""Several processes train as one does, and `detect` can be split over several."""

import json
import multiprocessing
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from dusknet import DusknetError, cli
from dusknet.formats.weights import read_weights

from runs import BODY, CLASSIFIER, RECIPE, YOLO, cfg_for, files_of, losses_in, training
from support import assert_close, photo, write_cfg, write_detector

TWO = "cpu,cpu"


def steady_cfg(iterations, head=YOLO, net=""):
    """Without dropout, whose draws differ from rank to rank."""
    body = BODY.replace("[dropout] probability=0.02", "")
    return write_cfg(".", f"{body} {head}", 64, 48, net=f"{net} {RECIPE} max_batches={iterations}")


def learned(run):
    return {spec.name: run.network.arrays()[spec.name] for spec in run.network.specs if spec.learned}


@pytest.mark.parametrize(("engine", "norm"), [("native", 1), ("torch", 0)])
def test_two_ranks_give_the_update_of_one(data, engine, norm):
    """With batch norm, each rank has one of the two subdivisions. Without, they share one, unevenly."""
    cfg = steady_cfg(2, net="burn_in=0 mosaic=1" + " batch=7 subdivisions=1" * (not norm))
    cfg.write_text(cfg.read_text().replace("batch_normalize=1", f"batch_normalize={norm}"))
    one, two = training(data, cfg, engine=engine), training(data, cfg, engine=engine, device=TWO, backup=Path("two"))
    start = learned(one)
    assert_close([progress.loss for progress in two], [progress.loss for progress in one], 1e-5)
    for name, value in learned(two).items():
        assert_close(value - start[name], learned(one)[name] - start[name], what=name)


@pytest.mark.parametrize(("head", "metric"), [(YOLO, "map50"), (CLASSIFIER, "top1")])
def test_ranks_score_as_eval_does(data, head, metric):
    score = list(training(data, cfg_for(130, head, "max_crop=70"), device=TWO))[-1].score
    assert cli.run("eval set.data --cfg net.cfg --weights backup/net_final.weights --json s.json".split()) == 0
    assert score == pytest.approx(json.loads(Path("s.json").read_text())[metric], abs=1e-9)
    assert score > 0.1


def test_a_run_resumes_after_a_rank_is_killed(data):
    cfg = cfg_for(12)
    list(training(data, cfg, device=TWO, backup=Path("whole")))
    with pytest.raises(DusknetError, match="another process of this run has ended"):
        for progress in training(data, cfg, device=TWO):
            if progress.iteration == 7:
                for rank in multiprocessing.active_children():
                    rank.kill()
                    rank.join()
    assert read_weights(Path("backup/net_last.weights")).seen == 7 * 8
    list(training(data, cfg, device=TWO, resume=True))
    assert files_of("backup") == files_of("whole")
    assert losses_in("backup") == losses_in("whole")
    assert not multiprocessing.active_children()


def test_a_spawned_ranks_error_is_the_runs(data):
    run = training(data, cfg_for(3), device=TWO)
    Path("set.names").unlink()
    with pytest.raises(DusknetError, match=r"set\.names"):
        list(run)


@pytest.mark.skipif(os.name == "nt", reason="needs signals")
def test_under_torchrun_one_rank_speaks_and_all_stop_together(data):
    cfg_for(5000)
    launcher = "-m torch.distributed.run --standalone --local-addr 127.0.0.1 --nproc-per-node 2"
    words = f"{launcher} -m dusknet train set.data --cfg net.cfg --device cpu".split()
    with subprocess.Popen([sys.executable, *words], stdout=subprocess.PIPE, text=True) as process:
        assert "on cpu and 1 other device" in process.stdout.readline()
        assert "1/5000" in process.stdout.readline()
        process.send_signal(signal.SIGTERM)
        rest = process.stdout.read()
    assert rest.count("Stopped after") == 1
    assert "Training" not in rest
    assert read_weights(Path("backup/net_last.weights")).seen == 8 * (len(losses_in("backup")) - 1)


def test_shards_together_give_the_whole_and_overwrite_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_detector(tmp_path)
    for seed in range(4):
        Path(f"in{seed}").mkdir()
        Image.fromarray(photo(seed=seed)).save(f"in{seed}/same.png")
    words = "detect in*/*.png --weights net.weights --json r.json --out out".split()
    for shard in ([], *(["--shard", f"{i}/3"] for i in range(3)), ["--shard", "4/5"]):
        assert cli.run(words + shard) == 0
    parts = [frame for path in Path().glob("r.*-of-*.json") for frame in json.loads(path.read_text())]
    assert sorted(parts, key=lambda frame: frame["frame_id"]) == json.loads(Path("r.json").read_text())
    assert len(list(Path("out").glob("*-of-3/in*/same.png"))) == 4
    with pytest.raises(SystemExit):
        cli.run([*words, "--shard", "3/3"])


def test_ranks_meet_in_a_temporary_folder_of_any_name(data, monkeypatch):
    (folder := Path("Zo\xeb's files 100% #1?" if os.name == "posix" else "my files").absolute()).mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(folder))
    assert len(list(training(data, cfg_for(2), device=TWO))) == 2
