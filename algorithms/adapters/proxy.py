"""QGIS's proxy settings, in the form that pip reads."""

from urllib.parse import quote, urlsplit

from qgis.core import QgsNetworkAccessManager
from qgis.PyQt.QtNetwork import QNetworkProxy

PROXY_SCHEMES = {
    QNetworkProxy.ProxyType.HttpProxy: "http",
    QNetworkProxy.ProxyType.HttpCachingProxy: "http",
    QNetworkProxy.ProxyType.Socks5Proxy: "socks5h",
}


def get_proxy_environment() -> dict[str, str]:
    """Return environment variables, which keep the password off the command line. pip detects a system proxy."""
    manager = QgsNetworkAccessManager.instance()
    proxy = manager.fallbackProxy()
    if proxy.type() not in PROXY_SCHEMES or not proxy.hostName():
        return {}
    credentials = f"{quote(proxy.user(), safe='')}:{quote(proxy.password(), safe='')}@" if proxy.user() else ""
    url = f"{PROXY_SCHEMES[proxy.type()]}://{credentials}{proxy.hostName()}:{proxy.port()}"
    excluded_hosts = [urlsplit(prefix).hostname or prefix for prefix in manager.noProxyList()]
    return {"http_proxy": url, "https_proxy": url, "no_proxy": ",".join(excluded_hosts)}
