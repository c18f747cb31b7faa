from pathlib import Path

import numpy as np
import pytest

from ding_lite.config import ConfigError
from ding_lite.config.assignments import with_assignment
from ding_lite.config.reading import load_config
from ding_lite.tuning.best_config import write_best


@pytest.mark.parametrize("assignment", ["env.sizes=dict(b=2)", "env.sizes={}", "env=dict(window=3)"])
def test_best_yaml_does_not_take_back_what_set_took_out_of_the_python_file(assignment):
    Path("mine.py").write_text("main_config = dict(env=dict(sizes=dict(a=1)), policy={})")
    scored = with_assignment(load_config("mine.py"), assignment)
    write_best(Path("best.yaml"), scored, {}, Path("mine.py").resolve())
    assert load_config("best.yaml") == scored


def test_a_best_yaml_that_could_only_describe_an_option_is_refused():
    with pytest.warns(UserWarning, match=r"cannot hold env\.weights"):
        write_best(Path("best.yaml"), dict(env=dict(weights=np.ones(2)), policy={}), {}, None)
    with pytest.raises(ConfigError, match=r"env\.weights.*ndarray.*delete its key lacks"):
        load_config("best.yaml")
