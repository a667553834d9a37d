"""Write the stack's passwords to docker/.env, or to the file named, unless it exists. It needs only Python."""

import base64
import os
import secrets
import sys
from pathlib import Path

NAMES = ("ADMIN_PASSWORD", "POSTGRES_PASSWORD", "REDIS_PASSWORD", "S3_ACCESS_KEY", "S3_SECRET_KEY", "API_SECRET")


def main(file: Path) -> None:
    values = {name: secrets.token_hex(16) for name in NAMES} | {"JWT_SECRET": secrets.token_hex(64)}
    values["FERNET_KEY"] = base64.urlsafe_b64encode(secrets.token_bytes(32)).decode()
    try:
        descriptor = os.open(file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    except FileExistsError:
        print(f"{file} exists, and is kept.")
        return
    with os.fdopen(descriptor, "w") as stream:
        stream.writelines(f"{name}={value}\n" for name, value in values.items())
    print(f"Wrote {file}. Log in to Airflow as admin, with its ADMIN_PASSWORD.")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).with_name(".env"))
