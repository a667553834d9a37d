import re
from importlib.metadata import version

import pytest

from tests.integration.programs import ROOT

pytestmark = pytest.mark.integration


def test_images_are_pinned_checked_and_reachable_only_from_this_machine(stack):
    services = stack.compose["services"]
    assert all(re.fullmatch(r"[\w/]+:\d+\.[\d.]+", service["image"]) for service in services.values())
    assert [name for name, service in services.items() if "healthcheck" not in service] == ["initialise"]
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {"127.0.0.1"}
    assert all(volume["read_only"] for volume in services["worker"]["volumes"])


def test_both_images_are_built_and_only_what_needs_the_large_one_has_it(stack):
    services = stack.compose["services"]
    built = {service["build"]["target"]: service["image"] for service in services.values() if "build" in service}
    assert built == {name: f"coldchain/{name}:{version('coldchain')}" for name in ("builder", "orchestrator")}
    large = [name for name, service in services.items() if service["image"] == built["builder"]]
    assert sorted(large) == ["initialise", "mlflow", "worker"]


def test_the_image_copies_files_that_exist_and_are_let_through():
    allowed = re.findall(r"^!(.+)", (ROOT / "docker/Dockerfile.dockerignore").read_text(), re.MULTILINE)
    lines = re.findall(r"^COPY (.+) \S+$", (ROOT / "docker/Dockerfile").read_text(), re.MULTILINE)
    assert sorted(" ".join(lines).split()) == sorted(allowed) and all((ROOT / path).exists() for path in allowed)


def test_initialising_again_keeps_the_key(stack):
    stack.initialise()
    assert len(list((stack.folder / "trusted").iterdir())) == 1
