import pytest

from massing.training.synthetic.writers import write_point_cloud
from support.scenes import extract_from_point_cloud


@pytest.fixture
def extract_points(tmp_path):
    """Return a function that writes points with their classes to a file, and returns its buildings."""

    def extract(points):
        write_point_cloud(points, tmp_path / "scan.las", classified=True)
        return extract_from_point_cloud(tmp_path / "scan.las")

    return extract
