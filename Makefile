PYTHON ?= python3
VENV := .venv
EXTRAS ?= dev,docs,tvm
# Those that this machine can run.
TARGETS_Linux_x86_64 := host x86 arm opencl
TARGETS_Linux_aarch64 := host arm opencl
TARGETS ?= $(or $(TARGETS_$(shell uname -s)_$(shell uname -m)),host)
# More arguments for pytest, such as ARGS="-k Softmax".
ARGS ?=

.PHONY: scan test quick docs setup lint ci-scan ci-report ci-fuzz ci-versions

scan: setup
	$(VENV)/bin/pytest op_tests pass_tests -q -n auto --dist worksteal --scan-profile smoke \
		$(addprefix --place ,$(TARGETS)) $(ARGS)

test: setup
	$(VENV)/bin/pytest tests -q -n auto --dist worksteal $(ARGS)

quick: $(VENV)/.installed
	$(VENV)/bin/pytest tests -q -m quick $(ARGS)

docs: $(VENV)/.installed
	$(VENV)/bin/mkdocs build --strict

# A target that cannot be set up says why, and the others still run.
setup: $(VENV)/.installed
	$(VENV)/bin/autoscan setup $(TARGETS) || test $$? -eq 1

lint: $(VENV)/.installed
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

# What each CI job runs: see docs/ci.md.
SHARD ?= 1/1
PROFILE ?= smoke
RUNS ?= autoscan-ci
FUZZ_SECONDS ?= 600
SEED ?= 0

ci-scan: $(VENV)/.installed
	$(if $(TARGET),,$(error Name a target, as in: make ci-scan TARGET=x86))
	$(VENV)/bin/autoscan setup $(TARGET)
	$(VENV)/bin/pytest op_tests pass_tests -q -n auto --dist worksteal --scan-profile $(PROFILE) \
		--place $(TARGET) --scan-require-places --scan-shard $(SHARD) \
		--scan-out $(RUNS)/$(TARGET)-$(subst /,of,$(SHARD)) $(ARGS)

ci-report: $(VENV)/.installed
	$(VENV)/bin/autoscan report $(RUNS)/* $(addprefix --baseline ,$(BASELINE))

ci-fuzz: $(VENV)/.installed
	$(VENV)/bin/autoscan setup $(TARGETS)
	$(VENV)/bin/autoscan fuzz --time $(FUZZ_SECONDS) --seed $(SEED) $(addprefix --place ,$(TARGETS))

# A plain install, without TVM, into an environment of its own: VERSIONS is oldest or newest.
VERSIONS ?= newest
ci-versions:
	$(PYTHON) -m venv --clear build/$(VERSIONS)
	build/$(VERSIONS)/bin/pip install -q $(if $(filter oldest,$(VERSIONS)),-c constraints-oldest.txt) -e .
	build/$(VERSIONS)/bin/pytest tests -q -m quick $(ARGS)

$(VENV)/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "autoscan needs Python 3.11 or later: try make PYTHON=python3.11")'
	test -x $(VENV)/bin/pip || $(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install -q -c constraints.txt -e ".[$(EXTRAS)]"
	touch $@

.PHONY: benchmark
benchmark: setup
	$(VENV)/bin/python benchmarks/false_alarms.py
	$(VENV)/bin/python benchmarks/hidden_errors.py
	$(VENV)/bin/python benchmarks/speed.py
	$(VENV)/bin/python benchmarks/kernel_faults.py
