"""The environment variables that a child gets."""

import os
import re
from pathlib import Path

from coldchain_registry.mlflow.environment import environment_lock

# Whole names, since a prefix is nobody's own: Terraform keeps passwords in TF_VAR_*.
_KEPT = re.compile(
    r"PATH|HOME|USER|LANG|TZ|TMPDIR|VIRTUAL_ENV|(DY)?LD_LIBRARY_PATH|DO_NOT_TRACK|SSL_CERT_(FILE|DIR)"
    r"|LC_(ALL|CTYPE|COLLATE|MESSAGES|NUMERIC|TIME)|XDG_(CACHE|CONFIG|DATA)_HOME"
    r"|PYTHON(PATH|HOME|USERBASE|NOUSERSITE|HASHSEED|UTF8|IOENCODING|WARNINGS|UNBUFFERED|FAULTHANDLER)"
    r"|PYTHON(DONTWRITEBYTECODE|PYCACHEPREFIX)|KERAS_HOME"
    r"|TF_(CPP_(MIN_LOG_LEVEL|M(IN|AX)_VLOG_LEVEL|VMODULE)|NUM_INT(RA|ER)OP_THREADS|ENABLE_ONEDNN_OPTS|XLA_FLAGS)"
    r"|TF_(USE_LEGACY_KERAS|DETERMINISTIC_OPS|CUDNN_DETERMINISTIC|FORCE_GPU_ALLOW_GROWTH|GPU_ALLOCATOR)"
    r"|(OMP|MKL|OPENBLAS)_NUM_THREADS|OMP_(THREAD_LIMIT|PROC_BIND|PLACES|WAIT_POLICY|DYNAMIC)"
    r"|KMP_(AFFINITY|BLOCKTIME|DUPLICATE_LIB_OK)|ONEDNN_(MAX_CPU_ISA|VERBOSE)|CUDA_(VISIBLE_DEVICES|DEVICE_ORDER|HOME)"
    r"|UV_(DEFAULT_INDEX|INDEX|(EXTRA_)?INDEX_URL|INDEX_STRATEGY|FIND_LINKS|CONFIG_FILE|CACHE_DIR|LINK_MODE|OFFLINE)"
    r"|UV_(NATIVE_TLS|SYSTEM_CERTS|HTTP_TIMEOUT|PYTHON_(DOWNLOADS|INSTALL_DIR|INSTALL_MIRROR))|PYENV_ROOT"
    r"|NODE_EXTRA_CA_CERTS|(?i:NPM_CONFIG_(REGISTRY|CACHE|CAFILE|USERCONFIG|OFFLINE)|(HTTPS?|NO)_PROXY)"
)
_ADDRESS_WITH_SECRET = re.compile(r"://.*[@?]|^[^/]*:[^/]*@")
# These would show our packages to another interpreter.
_OF_OUR_PYTHON = ("PYTHONPATH", "PYTHONHOME", "VIRTUAL_ENV")


def child_environment(python: Path | None = None) -> dict[str, str]:
    """Our variables, without any that may hold a secret. `python` is the child's interpreter, if that is not ours."""
    with environment_lock:
        allowed = {name: value for name, value in os.environ.items() if _KEPT.fullmatch(name)}
    kept = {
        name: value
        for name, value in allowed.items()
        if not _ADDRESS_WITH_SECRET.search(value) and not (python and name in _OF_OUR_PYTHON)
    }
    return {"TF_CPP_MIN_LOG_LEVEL": "3", **kept, "KERAS_BACKEND": "tensorflow", "MLFLOW_DISABLE_TELEMETRY": "true"}
