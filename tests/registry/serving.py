"""Destinations on disk and in S3, as a server and an intruder see them."""

import shutil
from pathlib import Path

import coldchain
from coldchain_registry.store import open_store
from tests.registry.shop import configure

SERVABLE = {"variants": {"onnx": "model.onnx", "savedmodel": "saved_model.pb"}}
MODEL_FILES = {"triton": "onnx/model.onnx", "tfserving": "savedmodel/saved_model.pb"}


class Served:
    def __init__(self, shop, to, layout="triton"):
        self.shop, self.to, self.layout, self.files = shop, to, layout, open_store(to)
        self.model = Path(MODEL_FILES[layout]).name

    def manage(self, extra="", keep=3):
        place = f'{{ to = "{self.to}", layout = "{self.layout}", keep = {keep} }}'
        configure(f"[models.m.policy.aliases.production]\ndeploy = [{place}]\n{extra}")
        return self

    def deploy(self, export, **options):
        return coldchain.deploy(getattr(export, "uri", export), self.to, self.layout, **options)

    def numbers(self):
        folders = {item.key.split("/")[1] for item in self.files.list("m-frozen")}
        return sorted(int(name) for name in folders if name.isdigit())

    def serves(self, export):
        signed = self.shop.store.read(f"bundles/{export.digest}/{MODEL_FILES[self.layout]}")
        return signed and self.files.read(f"m-frozen/{self.numbers()[-1]}/{self.model}") == signed

    def plant(self, path, content=b"other"):
        self.files.delete(f"m-frozen/{path}")
        self.files.claim(f"m-frozen/{path}", content)

    def remove(self, number):
        self.files.delete_below(f"m-frozen/{number}")
        shutil.rmtree(Path(self.to, "m-frozen", str(number)), ignore_errors=True)
