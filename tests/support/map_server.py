"""Serves one image as XYZ tiles, WMS and WMTS on loopback, and prints the port."""

import re
import sys
import tempfile
import time
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from osgeo import gdal

EQUATOR_LENGTH_M = 40_075_016.68557849
TILE_SIDE_PIXELS = 256
# Under /tiles-503/, every second tile answers 503. Under /tiles-503-for-0.5/, only for 0.5 s from its first request.
TILE_PATH_PATTERN = re.compile(
    r"/tiles(-(?P<status>\d+)(-for-(?P<seconds>[\d.]+))?)?/(?P<zoom>\d+)/(?P<x>\d+)/(?P<y>\d+)"
)
FIRST_REQUEST_TIMES = {}
WMS_CAPABILITIES = """<WMS_Capabilities version="1.3.0" xmlns:xlink="http://www.w3.org/1999/xlink"><Capability>
<Request><GetMap><Format>image/png</Format>
<DCPType><HTTP><Get><OnlineResource xlink:href="http://127.0.0.1:{port}/wms"/></Get></HTTP></DCPType></GetMap></Request>
<Layer><Name>town</Name><CRS>EPSG:3857</CRS><BoundingBox CRS="EPSG:3857" minx="0" miny="7e6" maxx="1e6" maxy="8e6"/>
</Layer><Layer><Name>unavailable</Name><CRS>EPSG:3857</CRS>
<BoundingBox CRS="EPSG:3857" minx="0" miny="7e6" maxx="1e6" maxy="8e6"/></Layer></Capability></WMS_Capabilities>"""

WMTS_CAPABILITIES = """<Capabilities version="1.0.0" xmlns:ows="http://www.opengis.net/ows/1.1"><Contents>
<Layer><ows:Identifier>town</ows:Identifier><Style><ows:Identifier>default</ows:Identifier></Style>
<Format>image/png</Format><TileMatrixSetLink><TileMatrixSet>web</TileMatrixSet></TileMatrixSetLink>
<ResourceURL format="image/png" resourceType="tile"
template="http://127.0.0.1:{port}/tiles/{{TileMatrix}}/{{TileCol}}/{{TileRow}}"/></Layer>
<TileMatrixSet><ows:Identifier>web</ows:Identifier><ows:SupportedCRS>EPSG:3857</ows:SupportedCRS>
<TileMatrix><ows:Identifier>18</ows:Identifier><ScaleDenominator>2132.729583849784</ScaleDenominator>
<TopLeftCorner>-20037508.342789245 20037508.342789245</TopLeftCorner>
<TileWidth>256</TileWidth><TileHeight>256</TileHeight><MatrixWidth>262144</MatrixWidth><MatrixHeight>262144</MatrixHeight>
</TileMatrix></TileMatrixSet></Contents></Capabilities>"""


def render_png(bounds, width, height):
    options = {"dstSRS": "EPSG:3857", "outputBounds": bounds, "dstAlpha": True, "resampleAlg": "cubic"}
    with tempfile.TemporaryDirectory() as directory:
        gdal.Translate(
            f"{directory}/a.png", gdal.Warp("", sys.argv[1], format="MEM", width=width, height=height, **options)
        )
        return Path(directory, "a.png").read_bytes()


def is_outage(path, duration_s):
    now = time.monotonic()
    return now - FIRST_REQUEST_TIMES.setdefault(path, now) < float(duration_s or "inf")


class MapRequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        content_type = "image/png"
        query = dict(parse_qsl(url.query))
        if tile := TILE_PATH_PATTERN.fullmatch(url.path):
            zoom, x, y = map(int, tile.group("zoom", "x", "y"))
            if tile["status"] and (x + y) % 2 and is_outage(url.path, tile["seconds"]):
                return self.send_error(int(tile["status"]))
            tile_side_m = EQUATOR_LENGTH_M / 2**zoom
            left = x * tile_side_m - EQUATOR_LENGTH_M / 2
            top = EQUATOR_LENGTH_M / 2 - y * tile_side_m
            body = render_png((left, top - tile_side_m, left + tile_side_m, top), TILE_SIDE_PIXELS, TILE_SIDE_PIXELS)
        elif "BBOX" in query:
            if query["LAYERS"] == "unavailable":
                return self.send_error(HTTPStatus.SERVICE_UNAVAILABLE)
            bounds = [float(coordinate) for coordinate in query["BBOX"].split(",")]
            body = render_png(bounds, int(query["WIDTH"]), int(query["HEIGHT"]))
        elif document := {"/wms": WMS_CAPABILITIES, "/WMTSCapabilities.xml": WMTS_CAPABILITIES}.get(url.path):
            body = document.format(port=self.server.server_port).encode()
            content_type = "text/xml"
        else:
            return self.send_error(HTTPStatus.NOT_FOUND)
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", content_type)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    gdal.UseExceptions()
    # QGIS opens more connections at once than the default backlog holds.
    ThreadingHTTPServer.request_queue_size = 128
    # Qt may open a connection and leave it idle, which would block a single-threaded server.
    server = ThreadingHTTPServer(("127.0.0.1", 0), MapRequestHandler)
    print(server.server_port, flush=True)
    server.serve_forever()
