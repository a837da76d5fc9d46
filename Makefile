PYTHON ?= python3
BIN := .venv/bin
# Tests start many processes, and each would compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test chaos lint bench constraints

demo: .venv/.installed
	@PATH="$(CURDIR)/$(BIN):$$PATH" sh examples/demo/run.sh

test: .venv/.installed-test
	$(BIN)/pytest -q -n 3 --dist worksteal

chaos: .venv/.installed-test
	$(BIN)/pytest -q -n 3 --dist worksteal -m chaos

lint: .venv/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.installed-bench
	$(BIN)/python -m benchmarks $(CASES)

constraints: $(BIN)/uv
	$(BIN)/uv pip compile -q pyproject.toml --extra test --extra lint --extra bench --no-header --no-annotate --upgrade -o constraints.txt

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q --disable-pip-version-check uv

INSTALL = $(BIN)/uv pip install -q --compile-bytecode --python $(BIN)/python -c constraints.txt -e

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) .
	@touch $@

.venv/.installed-%: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) '.[$*]'
	@touch $@
