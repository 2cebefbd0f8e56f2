import pytest

from balgap import BalgapError
from helpers import create_smoke_plan


def test_distractors_flag_is_refused_where_the_preset_pastes_none(tmp_path):
    with pytest.raises(BalgapError, match=r"paste\.cutpaste\.distractors=\[0, 0\]"):
        create_smoke_plan(seeds=tmp_path, distractors=tmp_path, preset="paper")
