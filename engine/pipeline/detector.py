"""The interface between a data source and the extraction pipeline."""

from pathlib import Path
from typing import Any, Protocol

from ..core.grid import Window
from ..vectorization.sparse_mask import SparseMask
from ..vectorization.vectorizer import VectorizationOptions
from .tiling import TileSource


class BuildingDetector(TileSource, Protocol):
    # The cells of `grid` to extract buildings from.
    target_window: Window

    @property
    def input_paths(self) -> list[Path]:
        """The files that the result depends on, the model included."""

    @property
    def cache_key(self) -> object:
        """Everything else that the result depends on. Its `repr` must be the same in every process."""

    @property
    def vectorization_options(self) -> VectorizationOptions: ...

    def detect_buildings(self, tile: Window, loaded: Any) -> SparseMask:
        """Return the building cells of `tile`, indexed on `grid`. Called on any thread.

        `loaded` is the `data` that `load_tile` returned, and is never None.
        """

    def create_subset(self, tiles: list[Window]) -> "BuildingDetector":
        """Return a detector for `tiles` that is small enough to pickle and send to a Dask worker."""
