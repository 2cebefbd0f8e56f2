import pytest

from balgap import BalgapError
from balgap.config.request import Request
from balgap.config.sweeps import expand_sweep, parse_variation
from helpers import write_file


@pytest.mark.parametrize(
    ("text", "expected"), [("1,2.5", [1, 2.5]), ("own, gray", ["own", "gray"]), ("[1,2],[3]", [[1, 2], [3]])]
)
def test_variation_values_are_parsed_like_set_values(text, expected):
    assert parse_variation(f"a.b={text}") == ("a.b", expected)


def test_flags_override_the_vary_table_of_a_file(tmp_path):
    path = write_file(tmp_path / "sweep.toml", "[vary]\ntrain.steps = [1, 2]\ntrain.batch = [3, 4]")
    requests = expand_sweep(Request(set={"train.batch": 9}), path, None, vary={"min_object_size": [8]})
    assert [request.set for request in requests] == [{"train.steps": steps, "train.batch": 9} for steps in (1, 2)]
    assert {request.min_object_size for request in requests} == {8}


@pytest.mark.parametrize("vary", [{"train.steps": [1, 2]}, {"train.batch": []}, {"steps": [1]}])
def test_conflicting_empty_or_unknown_variation_is_refused(vary):
    with pytest.raises(BalgapError, match=next(iter(vary))):
        expand_sweep(Request(set={"train.steps": 5}), None, None, vary=vary)
