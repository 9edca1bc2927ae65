PYTHON ?= python3
VENV ?= .venv
MYPY_CACHE ?= $(CURDIR)/.mypy_cache
BIN := $(abspath $(VENV))/bin
PACKAGES := $(filter-out ripeline tests,$(patsubst %/__init__.py,%,$(wildcard */__init__.py)))

.PHONY: demo test lint style types layers

test: $(VENV)/.installed
	$(BIN)/pytest -n auto --dist loadfile

demo: $(VENV)/bin/ripeline
	$(BIN)/ripeline demo

lint: style types layers

$(VENV)/bin/ripeline:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable .

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

style: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

# mypy and import-linter cannot see through setuptools' package-dir table, so they
# run in a tree of links that is laid out as the packages install.
in_installed_layout = tree=$$(mktemp -d) && trap 'rm -rf "$$tree"' EXIT \
	&& cp -rs "$(CURDIR)/ripeline" "$(CURDIR)/pyproject.toml" "$$tree" \
	&& cp -rs $(PACKAGES:%="$(CURDIR)/%") "$$tree/ripeline" && cd "$$tree" &&

types: $(VENV)/.installed
	@$(in_installed_layout) $(BIN)/mypy --cache-dir "$(MYPY_CACHE)" ripeline

layers: $(VENV)/.installed
	@$(in_installed_layout) $(BIN)/lint-imports --no-cache
