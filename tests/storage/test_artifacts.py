import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from balgap import Labels, Scene
from balgap.storage.artifacts import SceneStore, write_index, write_scene


@given(arrays(np.uint8, array_shapes(min_dims=2, max_dims=2, max_side=20), elements=st.sampled_from([0, 1, 2, 255])))
def test_instance_map_round_trips_exactly(tmp_path_factory, instances):
    directory, image = tmp_path_factory.mktemp("scenes"), np.zeros((*instances.shape, 3), np.uint8)
    write_index(directory, [write_scene(directory, 0, Scene(image, Labels(), instances=instances))])
    assert np.array_equal(SceneStore(directory, instances=True)[0].instances, instances)
