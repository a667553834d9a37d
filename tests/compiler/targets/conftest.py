import pytest

from coldchain.compiler.targets.worker import shared_worker


@pytest.fixture(scope="module")
def worker():
    """One child for all of a file's conversions, since each new one imports TensorFlow."""
    with shared_worker():
        yield
