"""Reaches a scheduler, and makes sure that its versions are ours."""

import os
import warnings
from pathlib import Path
from typing import Any

import distributed
from distributed.versions import VersionMismatchWarning

from .. import __version__
from . import DEFAULT_PORT, certificates, tasks

CONNECT_S = 10

_clients: dict[tuple[str, str | None], Any] = {}


def client_for(cluster: Any) -> Any:
    """Studies that name the same address share a connection, which is made anew if it has been lost."""
    if isinstance(cluster, distributed.Client):
        return cluster
    key = cluster, os.environ.get("WORKBENCH_CERTIFICATE")
    if key not in _clients or _clients[key].status != "running":
        _clients[key] = _connect(*key)
    return _clients[key]


def check_versions(client: Any) -> None:
    """Python's own may differ: only plain data, and the names of our functions, are sent."""
    versions = client.get_versions()
    ours = versions["client"]["packages"]
    for party in (versions["scheduler"], *versions["workers"].values()):
        for package in ("distributed", "dask"):
            if (theirs := party["packages"].get(package)) != ours[package]:
                raise tasks.mismatch(package, ours[package], theirs)
    try:
        found = client.run_on_scheduler(tasks.version)
    except (ImportError, AttributeError):
        found = None
    if found != __version__:
        raise tasks.mismatch("kernel-workbench", __version__, found)


def _connect(address: str, certificate: str | None) -> Any:
    scheme, _, place = address.rpartition("://")
    scheme = scheme or ("tls" if certificate else "tcp")
    full = f"{scheme}://{place}" + ("" if place.rpartition(":")[2].isdigit() else f":{DEFAULT_PORT}")
    security = certificates.security(Path(certificate)) if certificate and scheme == "tls" else distributed.Security()
    if scheme == "tls" and not security.get_tls_config_for_role("client")["cert"]:
        raise ConnectionError(f"{full} needs a certificate. Set WORKBENCH_CERTIFICATE to the path of its client.pem.")
    try:
        with warnings.catch_warnings(action="ignore", category=VersionMismatchWarning):  # it lists pandas and the like
            return distributed.Client(full, security=security, timeout=CONNECT_S, set_as_default=False)
    except (OSError, EOFError) as error:
        needs = (
            "that the certificate is this cluster's" if scheme == "tls" else "whether it needs tls:// and a certificate"
        )
        raise ConnectionError(
            f"The cluster at {full} did not let us in ({error}). Check the address, that it is running, and {needs}."
        ) from None
