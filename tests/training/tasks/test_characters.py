"""Training a character model."""

import pytest

import dusknet
from dusknet import DusknetError, cli
from dusknet.inference.generate import generate

from runs import training


def test_a_character_model_learns_its_text(tmp_path, capsys):
    (tmp_path / "text").write_text("darknet at dusk. " * 40)
    cfg = tmp_path / "net.cfg"
    words = "[net] inputs=128 time_steps=12 batch=8 max_batches=150 adam=1 learning_rate=0.02 [lstm] output=32"
    cfg.write_text("\n".join(f"{words} [connected] output=128 activation=linear [softmax] [cost]".split()))
    losses = [progress.loss for progress in training(tmp_path / "text", cfg, backup=tmp_path)]
    assert losses[-1] < losses[0] / 10
    weights = tmp_path / "net_final.weights"
    assert bytes(generate(dusknet.load(weights), b"darkn", 11, temperature=0)) == b"et at dusk."
    assert (
        cli.run(["generate", "--weights", str(weights), "--prompt", "at d", "--length", "3", "--temperature", "0"]) == 0
    )
    assert capsys.readouterr().out == "at dusk\n"


@pytest.mark.parametrize(
    ("text", "outputs", "message"),
    [
        (b"dusk" * 9, 99, "as many outputs as inputs"),
        (b"dusk", 128, "must be longer"),
        (b"\xe9" * 9, 128, "inputs=256"),
    ],
)
def test_a_text_must_suit_the_cfg(tmp_path, text, outputs, message):
    (tmp_path / "text").write_bytes(text)
    words = f"[net] inputs=128 time_steps=4 max_batches=1 [connected] output={outputs} [softmax]"
    (tmp_path / "net.cfg").write_text(words.replace(" ", "\n"))
    with pytest.raises(DusknetError, match=message):
        training(tmp_path / "text", tmp_path / "net.cfg", backup=tmp_path)
