"""Registers the Processing provider, and offers once to install missing packages."""

from typing import Any

from qgis.core import Qgis, QgsApplication, QgsSettings

from .algorithms.framework.base import get_profile_directory, tr
from .algorithms.provider import MassingProvider
from .engine.runtime.dependencies import RUNTIME_PACKAGES, activate_packages, find_missing_packages

INSTALL_OFFERED_SETTING = "massing/offeredInstall"


class MassingPlugin:
    def __init__(self, iface: Any) -> None:
        self.iface = iface
        self.provider: MassingProvider | None = None

    def initProcessing(self) -> None:
        activate_packages(get_profile_directory())
        self.provider = MassingProvider()
        QgsApplication.processingRegistry().addProvider(self.provider)

    def initGui(self) -> None:
        self.initProcessing()
        if QgsSettings().value(INSTALL_OFFERED_SETTING, False, bool):
            return
        if missing_packages := find_missing_packages(RUNTIME_PACKAGES):
            QgsSettings().setValue(INSTALL_OFFERED_SETTING, True)
            self._offer_install(missing_packages)

    def unload(self) -> None:
        if self.provider:
            QgsApplication.processingRegistry().removeProvider(self.provider)
            self.provider = None

    def _offer_install(self, missing_packages: list[str]) -> None:
        from qgis import processing
        from qgis.PyQt.QtWidgets import QPushButton

        message_bar = self.iface.messageBar()
        text = tr("needs these Python packages: {}.").format(", ".join(missing_packages))
        message = message_bar.createMessage("Massing", text)
        button = QPushButton(tr("Install…"))

        def open_dialog() -> None:
            message_bar.popWidget(message)
            # Without a reference, the dialog would be garbage-collected and close.
            self._dialog = processing.createAlgorithmDialog("massing:installdependencies")
            self._dialog.show()

        button.clicked.connect(open_dialog)
        message.layout().addWidget(button)
        message_bar.pushWidget(message, Qgis.MessageLevel.Info, 0)
