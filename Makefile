PYTHON ?= python3
BIN := .venv/bin
PYTEST_FLAGS := -n auto --dist loadgroup # tests/conftest.py chooses the worker count and the order

# The tests start Python many times, and would compile every module each time.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-long test-long-sample lint fuzz lowest generated

demo: .venv/.installed
	$(BIN)/bayesfilter demo

test: .venv/.installed-test
	$(BIN)/pytest $(PYTEST_FLAGS) -m "not long"

# The full chaos, SIGKILL, hostile-mail and property runs, the wheel, the fuzzers, and the lowest versions.
# LONG_TESTS is an expression for -k.
test-long: .venv/.installed-test
	$(BIN)/pytest $(PYTEST_FLAGS) -m long -k "$(LONG_TESTS)"
	$(MAKE) fuzz
	$(MAKE) lowest

# The part of test-long that CI runs.
test-long-sample:
	$(MAKE) test-long LONG_TESTS="chaos or sqlite or backlog or hostile or wheel" FUZZ="-seed=1 -runs=2000" FUZZ_MESSAGES="--seed 0 --messages 300"

lint: .venv/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

FUZZ ?= -seed=1 -runs=5000
FUZZ_MESSAGES ?= --seed 0 --messages 1000
fuzz: .venv/.installed-fuzz .venv/.installed-test
	set -e; for target in message document data command spamd reply milter; do $(BIN)/python -m tests.fuzzing $$target $(FUZZ); done
	$(BIN)/python -m tests.fuzz_messages $(FUZZ_MESSAGES)

# In an environment of its own, with each library at the lowest version that pyproject.toml allows.
lowest:
	$(PYTHON) -m venv --clear .venv/lowest
	$(PYTHON) .ci/lowest.py > .venv/lowest/constraints.txt
	.venv/lowest/bin/pip install --quiet --disable-pip-version-check -c .venv/lowest/constraints.txt --editable '.[test]'
	.venv/lowest/bin/pytest $(PYTEST_FLAGS) -m "not long" tests/unit $(addprefix tests/e2e/test_,daemon.py migrations.py web.py)

# The files in config/ are written from the code, and a test fails when they fall behind.
generated: .venv/.installed
	$(BIN)/bayesfilter setup config > config/bayesfilter.toml
	MAIL_CONFIG=/nonexistent $(BIN)/bayesfilter --config /dev/null setup postfix > config/postfix-after-queue.cf
	MAIL_CONFIG=/nonexistent $(BIN)/bayesfilter --config /dev/null setup postfix --before-queue > config/postfix-before-queue.cf

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	touch $@

.venv/.installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[$*]'
	touch $@
