from qgis.core import QgsProcessingOutputString, QgsProcessingParameterString

from ..engine.runtime.dependencies import (
    CLUSTER_PACKAGES,
    QGIS_SCOPE,
    RUNTIME_PACKAGES,
    SUBPROCESS_SCOPE,
    TRAINING_PACKAGES,
    activate_packages,
)
from ..engine.runtime.errors import CanceledError
from .adapters.proxy import get_proxy_environment
from .framework import parameters
from .framework.base import Definition, MassingAlgorithm, Results, get_profile_directory, tr
from .framework.run_context import RunContext

# pip reports no total, so each line of its output advances the progress bar by this fraction of the remainder.
PROGRESS_FRACTION_PER_LINE = 0.05


class InstallDependencies(MassingAlgorithm):
    NAME = "installdependencies"
    GROUP = "setup"

    TRAINING = "TRAINING"
    WHEELS = "WHEELS"
    INDEX = "INDEX"
    CLUSTER = "CLUSTER"
    INSTALLED = "INSTALLED"

    def displayName(self) -> str:
        return tr("Install dependencies")

    def tags(self) -> list[str]:
        return tr("pip,packages,setup,onnxruntime,laspy,torch,missing").split(",")

    def shortHelpString(self) -> str:
        return tr(
            "Installs the required Python packages that are missing or outdated into the QGIS profile. It requires "
            "no administrator rights, and modifies no file of the QGIS installation."
        )

    def create_definitions(self) -> list[Definition]:
        index = QgsProcessingParameterString(self.INDEX, tr("Extra package index"), optional=True)
        return [
            parameters.create_boolean(
                self.TRAINING, tr("Include the training packages (large download)"), tr("Installs torch and onnx.")
            ),
            *parameters.mark_advanced(
                parameters.with_help(
                    parameters.create_directory(
                        self.WHEELS, tr("Wheel directory, for offline installation"), optional=True
                    ),
                    tr("Nothing is downloaded."),
                ),
                parameters.with_help(index, tr("On Linux, the URL of PyTorch's CPU index saves several GB.")),
                parameters.create_boolean(
                    self.CLUSTER, tr("Include the Dask cluster packages"), tr("Installs distributed.")
                ),
            ),
            QgsProcessingOutputString(self.INSTALLED, tr("Installed packages")),
        ]

    def execute(self, run_context: RunContext) -> Results:
        from ..engine.runtime.installer import PackageInstaller

        # `run_context.progress` is not used, because the engine's dependencies may not be importable yet.
        feedback = run_context.feedback

        def check_canceled() -> None:
            if feedback.isCanceled():
                raise CanceledError

        def log_line(line: str) -> None:
            feedback.pushInfo(line)
            remaining_percent = 100 - feedback.progress()
            feedback.setProgress(feedback.progress() + remaining_percent * PROGRESS_FRACTION_PER_LINE)

        installer = PackageInstaller(
            get_profile_directory(),
            wheel_directory=run_context.get_optional_path(self.WHEELS),
            index_url=run_context.get_string(self.INDEX),
            proxy_environment=get_proxy_environment(),
            log=log_line,
            check_canceled=check_canceled,
        )
        packages = RUNTIME_PACKAGES + CLUSTER_PACKAGES if run_context.get_bool(self.CLUSTER) else RUNTIME_PACKAGES
        installed = installer.install_packages(packages, QGIS_SCOPE)
        activate_packages(get_profile_directory())
        if run_context.get_bool(self.TRAINING):
            installed += installer.install_packages(TRAINING_PACKAGES, SUBPROCESS_SCOPE)
        if installed:
            feedback.pushInfo(tr("Installed {}.").format(", ".join(installed)))
        else:
            feedback.pushInfo(tr("All required packages are already installed."))
        return {self.INSTALLED: " ".join(installed)}
