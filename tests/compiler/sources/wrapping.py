"""Saving MLflow models that have code of their own around a small network."""

import textwrap
from pathlib import Path

import keras
import mlflow

from tests.models import normal

W, X = normal(3, 2), normal(4, 3, seed=1)
CODE = """
import keras, mlflow, numpy as np, pandas as pd

class Wrapper(mlflow.pyfunc.PythonModel):
    def load_context(self, context):
        nets = {{name: keras.models.load_model(path) for name, path in context.artifacts.items()}}
        self.nets, self.net = nets, lambda x: nets["net"](np.asarray(x, "float32")).numpy()

    def predict(self, context, model_input, params=None):
        x, net = model_input, self.net
{body}

mlflow.models.set_model(Wrapper())
"""


def network(file="net.keras", weights=W):
    x = keras.Input((3,), name="x")
    model = keras.Model(x, keras.layers.Dense(2, use_bias=False, name="y")(x))
    model.set_weights([weights])
    model.save(file)
    return file


def wrapper(body, folder="wrapped", **options):
    """A model from code whose `predict` has this body, with the input as `x` and the network as `net`."""
    Path("wrapper.py").write_text(CODE.format(body=textwrap.indent(body, " " * 8)))
    options = {"artifacts": {"net": network()}, "pip_requirements": ["keras"], **options}
    mlflow.pyfunc.save_model(folder, python_model="wrapper.py", **options)
    return folder


def grafts(before=None, after=None):
    """Recipe keys for grafts that return these expressions of `x`, of `y` and of all tensors `t`."""
    Path("steps.py").write_text(
        "import tensorflow as tf\n"
        f"def before(t):\n    x = t['x']\n    return {{'x': {before}}}\n"
        f"def after(t):\n    y = t['y']\n    return {after}\n"
    )
    return {"pre_graft": before and "steps.py:before", "graft": after and "steps.py:after"}
