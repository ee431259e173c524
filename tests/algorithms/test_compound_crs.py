import json

import numpy as np
import pytest

from massing.engine.core.crs import create_spatial_reference
from massing.engine.runtime.dependencies import require_module
from massing.training.synthetic.lidar_scan import simulate_scan
from massing.training.synthetic.writers import write_point_cloud
from support.scenes import create_building_spec, create_landscape


@pytest.mark.parametrize("suffix", [".gpkg", ".geojson"])
def test_vertical_crs_of_point_cloud_is_written_to_cityjson(suffix, run_algorithm, tmp_path):
    cloud_path = tmp_path / "a.las"
    layer_path = tmp_path / f"a{suffix}"
    model_path = tmp_path / "a.city.json"
    landscape = create_landscape([create_building_spec(16, 16, 36, 36, 8)], size_m=64)
    write_point_cloud(simulate_scan(landscape, 6, np.random.default_rng(0)), cloud_path)
    cloud = require_module("laspy").read(cloud_path)
    # EPSG:7416 is ETRS89 / UTM zone 32N + DVR90 height.
    cloud.header.vlrs[0].string = create_spatial_reference("EPSG:25832+5799").ExportToWkt()
    cloud.write(cloud_path)
    run_algorithm("extractfromlidar", INPUT=cloud_path, OUTPUT=layer_path)
    run_algorithm("exportcityjson", INPUT=layer_path, OUTPUT=model_path)
    assert json.loads(model_path.read_text())["metadata"]["referenceSystem"].endswith("/EPSG/0/7416")
