# Each target first makes the virtual environment that it needs, from Python alone.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
TOOL ?= all

# The tests start hundreds of interpreters, and without bytecode each would compile pytest anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo demo-llm test test-unit lint bench speed noise blame mutate matrix clean

demo: $(VENV)/.examples
	$(BIN)/pytest --agentsuite --baseline=main cases $(ARGS)

demo-llm: $(VENV)/.llm-demo
	$(BIN)/python examples/llm/demo.py

test: $(VENV)/.dev
	$(BIN)/pytest -n auto --dist worksteal $(ARGS)

test-unit: $(VENV)/.dev
	$(BIN)/pytest tests/unit $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# The report is printed and written even when the gate is red, and the gate's status is kept.
bench: $(VENV)/.examples
	$(BIN)/agentsuite validate fixtures
	$(BIN)/pytest --agentsuite --baseline=main --agentsuite-seed=42 --agentsuite-agent='$(TOOL)' \
		-n auto fixtures $(ARGS); status=$$?; \
	$(BIN)/agentsuite report; \
	$(BIN)/agentsuite report --format html --output results/benchmark.html; \
	exit $$status

speed: $(VENV)/.dev
	$(BIN)/python benchmarks/speed.py $(ARGS)

noise: $(VENV)/.examples
	$(BIN)/python benchmarks/noise.py $(ARGS)

blame: $(VENV)/.examples
	$(BIN)/python benchmarks/blame.py $(ARGS)

mutate: $(VENV)/.dev
	$(BIN)/python scripts/mutate.py $(ARGS)

matrix: $(BIN)/uv
	UV=$(BIN)/uv scripts/matrix.sh $(ARGS)

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "the examples need Python 3.11 or later; try make PYTHON=python3.11"; exit 1; }
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet uv

# The tests' own runs of pytest write no bytecode, so each would compile the libraries anew.
$(VENV)/.dev: INSTALL_OPTIONS = --compile-bytecode

$(VENV)/.examples $(VENV)/.dev $(VENV)/.llm-demo: $(VENV)/.%: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet $(INSTALL_OPTIONS) --python $(BIN)/python --editable '.[$*]'
	@touch $@

clean:
	rm -rf $(VENV) results
