"""What the drivers share: how one is loaded, and connections to Redis and Ceph."""

from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any

from gnocchilite.model.errors import Misconfigured

_RADOS_ADVICE = (
    "It is not on PyPI: install your system's python3-rados, then link its rados.*.so into this "
    "environment's site-packages, which must be of the same Python version (see docs/reference/drivers.md)."
)


def load_driver(classes: Mapping[str, str], driver: str) -> Any:
    """`classes` names each as MODULE:CLASS, so that only the configured driver's library is needed."""
    try:
        return resolve_name(classes[driver])
    except ImportError as error:
        advice = _RADOS_ADVICE if driver == "ceph" else f"Install gnocchilite with its [{driver}] extra."
        raise Misconfigured(f"The {driver} driver lacks its library ({error}). {advice}") from None


def held_by_gnocchi(place: str, option: str) -> Misconfigured:
    return Misconfigured(
        f"{place} holds Gnocchi's data, and was left untouched. Choose another with {option}, "
        "then copy the data with `gnocchilite import-gnocchi`."
    )
