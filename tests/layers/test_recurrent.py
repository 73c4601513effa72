import numpy as np
import pytest

import dusknet
from dusknet import DusknetError

from support import Case


def test_recurrent_state_persists_until_reset():
    case = Case("recurrent/conv_lstm")
    model = dusknet.load(case.cfg, case.weights)
    stepwise = np.concatenate([model.forward(moment, steps=1)[0] for moment in np.split(case.input, 3)])
    case.check([stepwise])
    with pytest.raises(DusknetError, match="call reset"):
        model.forward(case.input[:1], steps=1)
    model.reset()
    case.check(model.forward(case.input))
