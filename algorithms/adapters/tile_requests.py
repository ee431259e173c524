"""Counts and monitors the HTTP requests of a web layer. QGIS draws a failed tile as transparent, with no error."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus

from qgis.core import QgsNetworkAccessManager, QgsNetworkReplyContent
from qgis.PyQt.QtCore import QObject, pyqtSignal, pyqtSlot
from qgis.PyQt.QtNetwork import QNetworkReply, QNetworkRequest

from ...engine.core.grid import Bounds

TILE_SIDE_PIXELS = 256
FLUSH_TIMEOUT_S = 5
# The limit of QGIS's own bulk tile algorithms, which follows the OpenStreetMap Foundation's tile usage policy.
MAX_OPENSTREETMAP_TILE_COUNT = 5000


def estimate_tile_count(bounds: Bounds, resolutions: list[float], requested_resolution: float) -> int:
    """Count the tiles that cover `bounds` at the nearest of the server's `resolutions`, all in CRS units."""
    tile_side = TILE_SIDE_PIXELS * min(resolutions, key=lambda resolution: abs(resolution - requested_resolution))
    left, bottom, right, top = bounds
    # The bounds are not aligned with the tiles, which adds half a tile per axis on average.
    return math.ceil((right - left) / tile_side + 0.5) * math.ceil((top - bottom) / tile_side + 0.5)


def _describe_failure(reply: QgsNetworkReplyContent) -> str | None:
    status = reply.attribute(QNetworkRequest.Attribute.HttpStatusCodeAttribute)
    if reply.error() != QNetworkReply.NetworkError.NoError:
        # Qt's own message holds the URL, and with it any API key.
        return f"HTTP {status}" if status and status >= HTTPStatus.BAD_REQUEST else "the connection failed or timed out"
    content_type = bytes(reply.rawHeader(b"Content-Type")).decode("latin-1").partition(";")[0]
    if status == HTTPStatus.OK and (content_type.startswith("text/") or content_type.endswith(("xml", "json"))):
        return f"{content_type} instead of an image"
    return None


class RequestMonitor(QObject):
    """Create it on the main thread: QGIS downloads tiles on a thread of its own, and signals them only to that one."""

    _flush_requested = pyqtSignal(object)

    def __init__(self) -> None:
        super().__init__()
        self._manager = QgsNetworkAccessManager.instance()
        self._failures: dict[str, str] = {}
        self._flush_requested.connect(self._acknowledge_flush)

    @contextmanager
    def record_failures(self) -> Iterator[dict[str, str]]:
        """Yield the cause of failure by URL, for the requests whose last attempt failed. Complete on exit."""
        self._failures = {}
        connection = self._manager.finished.connect(self._record_reply)
        try:
            yield self._failures
            # The main thread handles events in order, so all earlier replies precede this one.
            is_flushed = threading.Event()
            self._flush_requested.emit(is_flushed)
            if not is_flushed.wait(FLUSH_TIMEOUT_S):
                self._failures["main thread"] = "QGIS timed out while reporting the replies"
        finally:
            self._manager.finished.disconnect(connection)

    @pyqtSlot(object)
    def _acknowledge_flush(self, is_flushed: threading.Event) -> None:
        is_flushed.set()

    @pyqtSlot(QgsNetworkReplyContent)
    def _record_reply(self, reply: QgsNetworkReplyContent) -> None:
        url = reply.request().url().toString()
        if cause := _describe_failure(reply):
            self._failures[url] = cause
        else:
            self._failures.pop(url, None)
