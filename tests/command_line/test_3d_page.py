import shutil

from massing.scripts.qgis_process import ROOT
from support.buildings import read_layer
from support.node_tools import drive_page


def test_lidar_to_3d_page_model(qgis_process, sample_files, tmp_path):
    model = ROOT / "resources" / "examples" / "lidar_to_3d_page.model3"
    page = tmp_path / "town.html"
    qgis_process.run_algorithm(str(model), point_cloud=shutil.copy(sample_files.point_cloud, tmp_path), page=page)
    assert len(list(tmp_path.iterdir())) == 2
    loaded, *clicked = drive_page(page, *(("click", x, 300) for x in range(250, 650, 50)))
    assert int(loaded["status"].split()[0]) >= 0.9 * len(read_layer(sample_files.ground_truth))
    assert any(state["attributes"].get("Level of detail") == "2.2" for state in clicked)
