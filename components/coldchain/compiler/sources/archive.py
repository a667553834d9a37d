"""Sources that must be fetched or unpacked first: Hub URLs and `.tar.gz` archives."""

import http.client
import tarfile
import urllib.error
import urllib.parse
import urllib.request
import zlib
from pathlib import Path

from coldchain_registry.errors import Refused, Unavailable, UsageError

MAX_UNPACKED_BYTES = 16 << 30
MAX_MEMBERS = 100_000
GZIP = b"\x1f\x8b"
_TIMEOUT_SECONDS = 20


def is_url(source: str) -> bool:
    return source.startswith(("http://", "https://"))


def download(url: str, file: Path) -> None:
    """Download a model, asking for the archive that TensorFlow Hub serves in place of a module's web page."""
    try:
        parts = urllib.parse.urlsplit(url)
        query = "&".join(
            filter(None, [parts.query, "" if "tf-hub-format=" in parts.query else "tf-hub-format=compressed"])
        )
        response = urllib.request.urlopen(parts._replace(query=query).geturl(), timeout=_TIMEOUT_SECONDS)
        with response, file.open("wb") as copy:
            require_unpackable(1, response.length or 0)
            while chunk := response.read(1 << 20):
                copy.write(chunk)
                require_unpackable(1, copy.tell())
            if response.length:
                raise Unavailable(f"The download of {url} broke off {response.length} bytes before its end.")
    except urllib.error.HTTPError as error:
        kind = Unavailable if error.code >= 500 or error.code == 429 else UsageError
        raise kind(f"{url} answered {error.code} {error.reason}.") from error
    except (ValueError, http.client.InvalidURL) as error:
        raise UsageError(f"{url} is not a valid address: {error}.") from error
    except (OSError, http.client.HTTPException) as error:
        raise Unavailable(f"Cannot download {url}: {getattr(error, 'reason', error)}.") from error


def unpack(file: Path, folder: Path) -> None:
    folder.mkdir()
    size = 0
    try:
        with tarfile.open(file, "r|gz") as archive:
            for count, member in enumerate(archive, start=1):
                size += member.size
                require_unpackable(count, size)
                if not (member.isfile() or member.isdir()):
                    raise Refused(f"its member {member.name!r} is a link or a device, which no model needs.")
                archive.extract(member, folder, set_attrs=False, filter="data")
    except tarfile.FilterError as error:
        raise Refused(f"its member {error.tarinfo.name!r} would be unpacked outside its folder.") from error
    except (tarfile.TarError, EOFError, zlib.error, NotADirectoryError, IsADirectoryError, FileExistsError) as error:
        raise Refused(f"{file.name} is truncated or not a tar archive ({error}).\n  Download it again.") from error


def require_unpackable(members: int, size_bytes: int) -> None:
    if members > MAX_MEMBERS or size_bytes > MAX_UNPACKED_BYTES:
        raise Refused(
            f"it unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 30} GiB or {MAX_MEMBERS:,} files.\n"
            "  If that is right, unpack it yourself and name the folder."
        )
