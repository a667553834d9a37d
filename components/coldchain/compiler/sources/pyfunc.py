"""Loading an MLflow wrapper, which runs its stored code, and calling its `predict` with named arrays."""

import io
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from coldchain.compiler.graph.errors import brief, raise_if_out_of_resources
from coldchain.compiler.portable.constants import Constant, constants_in
from coldchain.compiler.sources.mlflow_model import MlflowModel
from coldchain.compiler.sources.pyfunc_inputs import Form, forms_for
from coldchain.compiler.sources.pyfunc_outputs import Mismatch, named_outputs
from coldchain.runtimes.arrays import Arrays
from coldchain_registry.bundle import Contract
from coldchain_registry.errors import Refused

Params = dict[str, Any] | None


@dataclass(frozen=True)
class Wrapper:
    """An MLflow model that is loaded, here or in the training environment."""

    metadata: Any
    input_example: Any
    predict: Callable[[Any, Params], Any]
    constants: Callable[[Any, Params], list[Constant]]
    """The numbers and words in the code that such a call of `predict` runs."""


@contextmanager
def loaded_wrapper(wrapper: MlflowModel) -> Iterator[Wrapper]:
    """The model as `mlflow.pyfunc.load_model` gives it to its callers."""
    import mlflow.pyfunc

    with _own_modules(wrapper.code):
        try:
            with redirect_stdout(io.StringIO()):
                model = mlflow.pyfunc.load_model(str(wrapper.folder), suppress_warnings=True)
        except (Exception, SystemExit) as error:  # the wrapper's own code runs here, and may raise anything
            raise Refused(
                f"its wrapper ({wrapper.kind}) does not load: {type(error).__name__}: {brief(error)}\n"
                "  Pass --source-env logged to load it in the environment that it was logged with. "
                "Or export its network alone with --unwrap."
            ) from error

        def predict(data: Any, params: Params) -> Any:
            with redirect_stdout(io.StringIO()):  # Keras draws progress bars there
                return model.predict(data, params=params)

        yield Wrapper(model.metadata, model.input_example, predict, lambda *call: constants_in(lambda: predict(*call)))


@contextmanager
def _own_modules(code: Path) -> Iterator[None]:
    """Hide imported modules that are named like those in `code`, and unload those from `code` afterwards.

    Python imports a name once, so another model's module of the same name would stand in for this one's.
    """
    names = {path.stem for path in code.glob("*") if path.suffix == ".py" or any(path.glob("*.py"))}

    def taken_out() -> dict[str, Any]:
        return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in names}

    before = taken_out(), sys.dont_write_bytecode
    sys.dont_write_bytecode = True  # that would change the source's files
    try:
        yield
    finally:
        taken_out()
        modules, sys.dont_write_bytecode = before
        sys.modules.update(modules)


@dataclass
class Predict:
    """A runner with the inputs and outputs of `contract`. An input that is named after a parameter sets it."""

    model: Wrapper
    contract: Contract
    form: Form | None = None
    """How the inputs are handed over: the first way that `predict` accepted."""
    mismatches: list[Mismatch] = field(default_factory=list)
    """Kept, because a caller takes any exception to mean that the source rejects the input."""

    @property
    def defaults(self) -> dict[str, Any]:
        schema = self.model.metadata.get_params_schema()
        return {param.name: param.default for param in (schema.params if schema else ())}

    @property
    def forms(self) -> list[Form]:
        return forms_for(self.model.metadata.get_input_schema(), self.model.input_example)

    def __call__(self, feed: Arrays) -> Arrays:
        errors = []
        for form in [self.form] if self.form else self.forms:
            try:
                result = self.model.predict(*self._arguments(form, feed))
            except Exception as error:  # the wrapper's own code runs here, and may raise anything
                raise_if_out_of_resources(error)
                errors.append(error)
                continue
            self.form = form
            try:
                return named_outputs(result, self.contract.outputs)
            except Mismatch as mismatch:
                self.mismatches.append(mismatch)
                raise
        raise ValueError(f"predict raises {type(errors[0]).__name__}: {brief(errors[0])}") from errors[0]

    def data(self, feed: Arrays) -> Arrays:
        """The inputs that are not parameters. They are copies, because a wrapper may scale its input in place."""
        return {name: feed[name].copy() for name in self.contract.inputs if name not in self.defaults}

    def constants(self, feed: Arrays) -> list[Constant]:
        assert self.form, "predict has not accepted an input yet"
        return self.model.constants(*self._arguments(self.form, feed))

    def _arguments(self, form: Form, feed: Arrays) -> tuple[Any, Params]:
        return form(self.data(feed)), {name: feed[name].tolist() for name in self.defaults if name in feed} or None
