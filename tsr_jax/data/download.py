"""Downloads the official GTSRB archives once, and verifies their checksums."""

import hashlib
import http.client
import ssl
import urllib.error
import urllib.request
from pathlib import Path

import certifi

from tsr_jax.errors import UserError
from tsr_jax.io.atomic_write import write_atomically
from tsr_jax.io.cache import get_cache_dir
from tsr_jax.runtime.progress import ProgressBar

OFFICIAL_URL = "https://sid.erda.dk/public/archives/daaeac0d7ce1152aea9b61d9f1e19370"
ARCHIVES = {  # bytes and SHA-256
    "GTSRB_Final_Test_GT.zip": (
        99_620,
        "f94e5a7614d75845c74c04ddb26b8796b9e483f43541dd95dd5b726504e16d6d",
    ),
    "GTSRB_Final_Test_Images.zip": (
        88_978_620,
        "48ba6fab7e877eb64eaf8de99035b0aaecfbc279bee23e35deca4ac1d0a837fa",
    ),
    "GTSRB_Final_Training_Images.zip": (
        276_294_756,
        "d32ac4b5fa9a1cbd1994768413902e8193599d9434cf0a8eb9cfd00a6d3a290c",
    ),
}
_TIMEOUT_SECONDS = 20
_REMEDY = "Try again, or give --mirror=URL or --data_dir=DIR."


class OfflineError(UserError):
    """The server cannot be reached, or does not have the file."""


def download_gtsrb(mirror: str) -> Path:
    """Return the directory of the three verified archives, downloading any that are missing."""
    if mirror and not mirror.startswith(("http://", "https://")):
        raise UserError(
            f"--mirror={mirror} is not an http(s) URL. For a directory, use --data_dir."
        )
    directory = get_cache_dir() / "downloads" / "gtsrb"
    for name, (size, checksum) in ARCHIVES.items():
        if not (directory / name).is_file() or _compute_sha256(directory / name) != checksum:
            url = f"{(mirror or OFFICIAL_URL).rstrip('/')}/{name}"
            with write_atomically(directory / name) as temporary_path:
                _fetch_url(url, temporary_path, size)
                if _compute_sha256(temporary_path) != checksum:
                    raise UserError(f"{url} has the wrong checksum, so it is not used. {_REMEDY}")
    return directory


def _compute_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _fetch_url(url: str, path: Path, size: int) -> None:
    trust = ssl.create_default_context()
    trust.load_verify_locations(certifi.where())  # python.org's build for macOS has no roots
    try:
        response = urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS, context=trust)
    except (OSError, ValueError, http.client.HTTPException) as error:
        reason = error.reason if isinstance(error, urllib.error.URLError) else error
        if isinstance(reason, ssl.SSLError):  # a server answered, so this is not being offline
            raise UserError(
                f"Cannot verify the server of {url}: {reason}. If a proxy signs your connections, "
                "name its certificate in $SSL_CERT_FILE. Or give --mirror=URL or --data_dir=DIR."
            ) from error
        raise OfflineError(f"Cannot download {url}: {reason}. {_REMEDY}") from error
    bar = ProgressBar(
        desc=url.rpartition("/")[2], total=size, unit="B", unit_scale=True, disable=None
    )
    with response, bar, path.open("wb") as file:
        while file.tell() <= size:  # a longer file is not the right one
            try:
                block = response.read(2**20)
                if not block and response.length:
                    raise http.client.IncompleteRead(b"")
            except (OSError, http.client.HTTPException) as error:
                raise UserError(f"The download of {url} was cut short. {_REMEDY}") from error
            if not block:
                break
            bar.update(file.write(block))
