"""The arena's reuse of memory."""

import dusknet

from support import write_model


def test_buffers_are_reused(tmp_path):
    def arena(depth):
        model = dusknet.load(*write_model(tmp_path, "[conv] filters=32 size=3 pad=1 " * depth, width=40, height=40))
        return model.runner.compiled((depth - 1,))[0].program.schedule.arena_bytes

    assert arena(30) <= 1.5 * arena(4)
