# Each target makes its own environment, on the Python of .python-version. It needs only some python3 with venv.
UV := .venv-uv/bin/uv
BIN := .venv/bin
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile
# uv installs no bytecode, and without it each start of torch and mmdet takes three times as long.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test test-slow lint

install: .venv/installed

demo: .venv/runtime-installed
	$(BIN)/balgap run --fg munit --bg gray --da swda --out demo-results

test: install
	$(PYTEST) -m "not slow"

test-slow: install
	$(PYTEST) -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# From another directory, since a version manager would refuse to run without the Python of .python-version.
$(UV):
	cd / && python3 -m venv "$(CURDIR)/.venv-uv"
	.venv-uv/bin/python -m pip install --quiet uv

# balgap without extras or development tools. UV_TORCH_BACKEND=cpu selects PyTorch's build without CUDA libraries.
.venv/runtime-installed: pyproject.toml .python-version | $(UV)
	$(UV) venv --allow-existing .venv
	$(UV) pip install --quiet --python $(BIN)/python --editable .
	touch $@

.venv/installed: .venv/runtime-installed
	$(UV) pip install --quiet --python $(BIN)/python --editable '.[onnxruntime,ray,track]' --group dev
	touch $@
