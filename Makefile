PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --constraint constraints.txt
# h5py is left to TensorFlow, which pins another one for Python 3.14 than for the rest.
PIN := $(BIN)/uv pip compile --quiet pyproject.toml --universal --python-version 3.11 --no-header --no-annotate \
	--no-emit-package h5py

export MLFLOW_DISABLE_TELEMETRY := true
export MLFLOW_MODEL_CATALOG_URI :=
export AWS_EC2_METADATA_DISABLED := true
export DO_NOT_TRACK := true

.PHONY: demo dist test test-integration test-stacks test-install test-images bench lint constraints programs

demo: .venv/core-installed
	@PATH="$(CURDIR)/$(BIN):$$PATH" coldchain demo
	@echo "Run 'source .venv/bin/activate' first to have the coldchain command."

test: .venv/all-installed programs
	$(BIN)/pytest -q -n 2 --dist loadfile

test-integration: .venv/all-installed programs
	$(BIN)/pytest -q -x -n 2 --dist loadfile -m 'integration or slow'

test-stacks: .venv/all-installed programs
	$(BIN)/pytest -q -x -n 2 --dist loadfile -m stacks tests/stacks

test-install: dist
	.ci/check-install

test-images: $(BIN)/uv
	.ci/check-images

dist: $(BIN)/uv
	rm -f dist/*.whl
	$(BIN)/uv build --quiet --wheel --out-dir dist .
	$(BIN)/uv build --quiet --wheel --out-dir dist skinny

bench: .venv/all-installed programs
	$(BIN)/python -m benchmarks.latency
	$(BIN)/python -m benchmarks.precision
	ONEDNN_MAX_CPU_ISA=AVX512_CORE_VNNI $(BIN)/python -m benchmarks.precision --reuse
	$(BIN)/python -m benchmarks.cost
	$(BIN)/python -m benchmarks.recommender

programs:
	@.ci/install-programs

lint: .venv/all-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

constraints: $(BIN)/uv
	$(PIN) --all-extras --group dev --output-file constraints.txt
	$(PIN) --extra onnx --extra litert --extra openvino --constraint constraints.txt \
		--output-file components/coldchain/builder/requirements.txt

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv

.venv/core-installed: pyproject.toml constraints.txt | $(BIN)/uv
	@echo "Installing Coldchain into .venv"
	@$(INSTALL) --editable .
	@touch $@

.venv/all-installed: pyproject.toml constraints.txt | $(BIN)/uv
	@echo "Installing Coldchain, every extra and the test tools into .venv"
	@$(INSTALL) --editable '.[all]' --group dev
	@touch $@ .venv/core-installed
