"""Core types and operations. Importing this package checks library versions and configures GDAL."""

from osgeo import gdal, ogr, osr

from ..runtime.dependencies import check_gdal_version, check_package_version

check_gdal_version(gdal.VersionInfo("RELEASE_NAME"))
check_package_version("shapely")
check_package_version("scipy")

# With PROJ_NETWORK=ON, PROJ selects transformations whose grids it must download, and fails when it is offline.
# This limits GDAL to the installed grids. QGIS's own transformations use another PROJ context.
osr.SetPROJEnableNetwork(False)

# QGIS's own Processing plugin makes the same choice.
gdal.UseExceptions()
ogr.UseExceptions()
osr.UseExceptions()
