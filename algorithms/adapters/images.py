"""Opens an image input for the engine, with the parameters that control how it is read."""

from collections.abc import Sequence
from functools import cached_property

import shapely

from ...engine.core.building import Building, get_geometries
from ...engine.core.grid import Bounds
from ...engine.core.onnx_model import OnnxModel
from ...engine.imagery.detector import ImageryDetector, ImageryOptions
from ...engine.imagery.pixel_transform import PixelTransform
from ...engine.imagery.raster import UNKNOWN_TERRAIN, Raster, RasterFile
from ...engine.imagery.raw_scene import Terrain, compute_max_rpc_shift, get_rpc_height_range
from ...engine.imagery.scene import ImageScene
from ...engine.runtime.errors import InputError, ParameterError
from ...engine.runtime.schema import MIN_BUILDING_AREA_M2
from ..framework import names
from ..framework.parameters import parse_band_list
from ..framework.run_context import RunContext
from .tile_requests import MAX_OPENSTREETMAP_TILE_COUNT
from .web_raster import WebRaster

# The largest horizontal error that an unknown ground elevation may cause in a raw scene.
MAX_RPC_SHIFT_M = 3


class ImageInput:
    """The image in the raster parameter `name`, with the BANDS, GROUND_ELEVATION and DEM parameters."""

    def __init__(self, run_context: RunContext, name: str) -> None:
        self._run_context = run_context
        self._parameter_name = name
        self._source = run_context.inputs.get_raster(name)
        self._bands = _read_bands(run_context)
        self._terrain = _read_terrain(run_context)

    @property
    def name(self) -> str:
        return self._source.name

    @property
    def is_file(self) -> bool:
        return self._source.web_source is None

    @property
    def crs(self) -> str | None:
        return self._file.grid.crs if self.is_file else self._source.layer_crs

    def open_file(self, *, ignore_georeference: bool = False) -> RasterFile:
        return RasterFile(
            self._source.path,
            self._bands,
            self._source.displayed_bands,
            self._source.layer_crs,
            settings=self._source.settings,
            terrain=self._terrain,
            ignore_georeference=ignore_georeference,
        )

    def create_detector(
        self, extent: Bounds | None, *, min_building_area_m2: float = MIN_BUILDING_AREA_M2
    ) -> ImageryDetector:
        """`extent` is in the image's CRS. For a web layer it is required, and `InputError` is raised if it is blank."""
        run_context = self._run_context
        model = load_imagery_model(run_context)
        raster = self.open_raster(extent, model.cell_size)
        options = ImageryOptions(
            pixel_size=run_context.get_optional_float(names.PIXEL_SIZE),
            extent=extent,
            test_time_augmentation=run_context.get_bool(names.THOROUGH),
            min_building_area_m2=min_building_area_m2,
        )
        detector = ImageryDetector.open(raster, model, options, progress=run_context.progress.subrange(0, 0))
        if not detector.stretch:
            if not self.is_file:
                raise InputError(f"{self.name} has no data in the extent: check that it renders at its maximum zoom.")
            run_context.progress.warn(f"{self.name} is blank, all no-data, or too small to hold a building.")
        return detector

    def open_scene(self, buildings: Sequence[Building], model: OnnxModel) -> ImageScene:
        """Open the image at the model's cell size. A web layer is limited to the bounding box of `buildings`."""
        extent = tuple(shapely.total_bounds(get_geometries(buildings)).tolist()) if buildings else None
        raster = self.open_raster(extent, model.cell_size)
        return ImageScene(raster, model.cell_size, self._run_context.get_optional_float(names.PIXEL_SIZE))

    def create_pixel_transform(self) -> PixelTransform:
        """Raise `InputError` for a web layer, which has no pixel coordinates."""
        self._source.check_is_file(self._parameter_name)
        return PixelTransform(self._file)

    @cached_property
    def _file(self) -> RasterFile:
        raster = self.open_file()
        if self._terrain == UNKNOWN_TERRAIN and (height_range := get_rpc_height_range(raster.file_dataset)):
            max_shift_m = compute_max_rpc_shift(raster.file_dataset, height_range)
            if max_shift_m > MAX_RPC_SHIFT_M:
                raise ParameterError(
                    f"{self.name} is a raw scene whose RPCs allow ground elevations from {height_range[0]:,.0f} to "
                    f"{height_range[1]:,.0f} m, which can move a footprint by {max_shift_m:,.0f} m: "
                    "set GROUND_ELEVATION or DEM."
                )
        return raster

    def open_raster(self, extent: Bounds | None, cell_size: float) -> Raster:
        progress = self._run_context.progress
        web_source = self._source.web_source
        if web_source is None:
            band_list = ", ".join(map(str, self._file.bands))
            progress.log(f"Red, green and blue are bands {band_list} ({self._file.band_reason}).")
            return self._file
        if not extent:
            raise ParameterError(f"{self._parameter_name} layer '{self.name}' is not a file, so it requires an extent.")
        raster = WebRaster(
            web_source.provider,
            name=self.name,
            crs=self._source.layer_crs,
            extent=extent,
            cell_size=cell_size,
            bands=self._bands,
            feedback=self._run_context.feedback,
            monitor=web_source.request_monitor,
        )
        if raster.tile_count:
            summary = f"The extent needs about {raster.tile_count:,} tiles of {self.name}"
            if web_source.is_openstreetmap and raster.tile_count > MAX_OPENSTREETMAP_TILE_COUNT:
                raise InputError(
                    f"{summary}, and QGIS allows {MAX_OPENSTREETMAP_TILE_COUNT:,} from OpenStreetMap's servers, "
                    "which forbid bulk downloads."
                )
            progress.log(f"{summary}.")
        return raster


def load_imagery_model(run_context: RunContext) -> OnnxModel:
    """Load MODEL, or the bundled model if it is not set."""
    model = OnnxModel("imagery", run_context.get_optional_path(names.MODEL), run_context.get_bool(names.USE_GPU))
    if model.use_gpu:
        run_context.progress.log(f"The model runs on {model.provider.removesuffix('ExecutionProvider')}.")
    return model


def _read_bands(run_context: RunContext) -> tuple[int, ...]:
    if not run_context.has_value(names.BANDS):
        return ()
    return tuple(parse_band_list(run_context.parameters[names.BANDS]) or run_context.get_int_list(names.BANDS))


def _read_terrain(run_context: RunContext) -> Terrain:
    dataset_name = None
    if run_context.has_value(names.DEM):
        dem = run_context.inputs.get_raster(names.DEM)
        dem.check_is_file(names.DEM)
        dataset_name = dem.get_dataset_name()
    return Terrain(run_context.get_optional_float(names.GROUND_ELEVATION), dataset_name)
