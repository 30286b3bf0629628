PYTHON ?= python3
BIN := .venv/bin

.PHONY: install run test lint release-fixture

# pip compiles the dependencies, but not a checkout, and PYTHONDONTWRITEBYTECODE would leave that to every start.
install: .venv/installed
	$(BIN)/python -m compileall -q kvdash inference kernels

.venv/installed: pyproject.toml requirements.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c requirements.txt -e '.[engine,dev]'
	touch $@

run: install
	$(BIN)/kvdash up

# Three processes keep two cores busy, since the flow tests mostly wait.
test: install
	.ci/programs
	$(BIN)/pytest -n 3 --dist loadgroup

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

release-fixture: install
	PYTHONPATH=tests $(BIN)/python -m support.release
