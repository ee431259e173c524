"""The Processing provider, which registers the algorithms."""

from qgis.core import QgsProcessingProvider
from qgis.PyQt.QtGui import QIcon

from .add_heights import AddHeights
from .export_3d import Export3d
from .export_cityjson import ExportCityJson
from .export_geojson import ExportGeoJson
from .export_labelme import ExportLabelMe
from .export_pinnacle import ExportPinnacle
from .extract_from_folder import ExtractFromFolder
from .extract_from_imagery import ExtractFromImagery
from .extract_from_lidar import ExtractFromLidar
from .framework.base import ICON_PATH
from .import_labelme import ImportLabelMe
from .install_dependencies import InstallDependencies
from .reconstruct_roofs import ReconstructRoofs
from .regularize import Regularize
from .score import Score
from .score_folders import ScoreFolders
from .score_generalization import ScoreGeneralization
from .split_buildings import SplitBuildings
from .train import Train

ALGORITHMS = (
    ExtractFromImagery,
    ExtractFromLidar,
    ExtractFromFolder,
    AddHeights,
    SplitBuildings,
    ReconstructRoofs,
    Regularize,
    ExportGeoJson,
    ExportLabelMe,
    ImportLabelMe,
    Export3d,
    ExportCityJson,
    ExportPinnacle,
    Score,
    ScoreFolders,
    ScoreGeneralization,
    Train,
    InstallDependencies,
)


class MassingProvider(QgsProcessingProvider):
    def id(self) -> str:
        return "massing"

    def name(self) -> str:
        return "Massing"

    def icon(self) -> QIcon:
        return QIcon(ICON_PATH)

    def svgIconPath(self) -> str:
        return ICON_PATH

    def supportedOutputRasterLayerExtensions(self) -> list[str]:
        return ["tif"]

    def loadAlgorithms(self) -> None:
        for algorithm in ALGORITHMS:
            self.addAlgorithm(algorithm())
