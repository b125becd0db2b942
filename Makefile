PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
OLDEST := .venv-oldest
SIMULATED := $(BIN)/python -m tests.simulated_gpu
# Neighbouring tests stay on one worker, so that a slow fixture is built once.
PARALLEL := -n 2 --dist worksteal

.PHONY: setup demo test test-slow test-browser test-gpu test-oldest lint bench

setup: $(READY)

$(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "s3t needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: $(READY)
	$(BIN)/s3t demo

test: $(READY)
	$(BIN)/pytest $(PARALLEL) -m 'not slow and not gpu and not browser'

test-slow: $(READY)
	$(BIN)/pytest $(PARALLEL) -m 'slow and not gpu'

# It needs Chromium on the PATH.
test-browser: $(READY)
	$(BIN)/pytest -m browser

# On a real card if there is one, and else on a simulated T4, A100 and H100. Those have no network.
test-gpu: $(READY)
	$(BIN)/python -c 'import s3t.settings as s, s3t.storage.hub as hub; hub.model_folder(s.DEMO_MODEL)'
	if $(BIN)/python -c 'import sys, torch; sys.exit(not torch.cuda.is_available())'; then \
	    $(BIN)/pytest -m 'gpu or one_card'; \
	else \
	    $(SIMULATED) --sm 75 -- -m pytest $(PARALLEL) -m 'gpu and not one_card and not real' && \
	    $(SIMULATED) --sm 80 -- -m pytest $(PARALLEL) -m 'gpu and not one_card and not real' && \
	    $(SIMULATED) --sm 90 -- -m pytest $(PARALLEL) -m 'gpu or one_card'; \
	fi

# Each dependency at its lower bound in pyproject.toml
test-oldest:
	$(PYTHON) -m venv $(OLDEST)
	sed -n '/^dependencies/,/^dev/s/.*"\([^"]*\)>=\([0-9.]*\).*/\1==\2/p' pyproject.toml > $(OLDEST)/bounds.txt
	$(OLDEST)/bin/python -m pip install --constraint $(OLDEST)/bounds.txt --editable '.[dev]'
	$(OLDEST)/bin/pytest $(PARALLEL) -m 'not real and not browser' $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: $(READY)
	$(BIN)/python -m bench $(ARGS)
