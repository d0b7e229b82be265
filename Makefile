# Each target sets up what it needs in .venv.
PYTHON ?= python3
BIN := .venv/bin
UV := $(BIN)/uv --quiet
# Most modules of the SDKs are never imported, so compiling them ahead is wasted time.
PIP_INSTALL := $(BIN)/pip install --no-compile --quiet --disable-pip-version-check
INSTALL := $(if $(wildcard $(BIN)/uv),$(UV) pip install --python $(BIN)/python,$(PIP_INSTALL)) --editable
# One more process than cores fills the time in which a test waits.
PARALLEL := -n $(shell expr $$(nproc) + 1) --dist worksteal
BENCH := build/bench/bin
PEERS := build/bench/peers
SHELLS := build/shells
TYPESCRIPT_SDK := @modelcontextprotocol/sdk@1.32.3
CONDA = $(shell command -v micromamba || command -v mamba || command -v conda)
CONDA_PYTHON ?= python
BETWEEN := 3.12 3.13 3.14
PROOFS := tests/model tests/proof
KERNEL_TESTS := $(wildcard tests/sandbox/test_kernel_*.py)
CORE_TESTS := tests/workers tests/cli/test_invocation.py tests/cli/test_delivery.py tests/cli/test_doctor.py tests/python/test_executor.py tests/python/test_crossing.py tests/python/test_travel.py tests/library/test_regexes.py
LANGUAGE_TESTS := tests/test_transcripts.py tests/runtime/test_bugs.py
# Each line has the tests of some dependencies: cloudpickle and rurex, click and rich, and then the rest.
DEPENDENCY_TESTS := tests/workers/test_outcomes.py tests/workers/test_forks.py tests/python/test_executor.py tests/python/test_crossing.py tests/python/test_travel.py tests/library/test_regexes.py \
    tests/cli/test_invocation.py tests/cli/test_doctor.py tests/cli/test_rendering.py \
    tests/shell/test_tabs.py tests/shell/test_prompt.py tests/agent/test_providers.py tests/agent/test_mcp.py tests/cluster/test_backend.py tests/cluster/test_tls.py

# The tests start ralx hundreds of times, and without cached bytecode each start compiles it.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-proofs test-cluster test-matrix shells typescript-sdk test-newest install-newest run-newest test-between install-between run-between test-oldest install-oldest run-oldest stress stress-long lint bench bench-more bench-install clean

demo: .venv/has-ralx
	PATH="$(CURDIR)/$(BIN):$$PATH" ralx --wait examples/check-repo.ral

test: .venv/has-test
	@$(MAKE) --no-print-directory shells || echo "The tests of the missing shells' hooks will be skipped."
	@$(MAKE) --no-print-directory typescript-sdk || echo "The test with MCP's TypeScript SDK will be skipped."
	$(BIN)/pytest -q $(PARALLEL) $(addprefix --ignore ,$(PROOFS) $(KERNEL_TESTS))

# The model checker, and random moves and kills on real processes.
test-proofs: .venv/has-test
	$(BIN)/pytest -q $(PARALLEL) $(PROOFS)

# The tests of the contract again, on a Dask cluster, and the slower tests of a cluster.
# Many of those wait, so even two cores have room for four.
test-cluster: .venv/has-test
	$(BIN)/pytest -q -n 4 -m cluster tests/workers tests/cluster

# What the kernel enforces, and real tools in the sandbox on 16 kinds of machine. uv and mypy come with the linters.
test-matrix: .venv/has-test .venv/has-lint
	$(BIN)/pytest -q $(PARALLEL) $(KERNEL_TESTS)
	$(BIN)/pytest -q -rs -n auto --maxprocesses 4 -m matrix tests/sandbox/test_matrix.py

# zsh and fish, for the tests of `ralx job hook`. One that is not on PATH comes from conda-forge.
shells:
	@for shell in zsh fish; do \
	    PATH="$$PATH:$(SHELLS)/bin" command -v $$shell >/dev/null && continue; \
	    if [ -d $(SHELLS)/conda-meta ]; then verb=install; else verb=create; fi; \
	    [ -n "$(CONDA)" ] && "$(CONDA)" $$verb --quiet --yes --prefix "$(CURDIR)/$(SHELLS)" \
	        --override-channels --channel conda-forge $$shell >/dev/null \
	        || { echo "$$shell is not on PATH, and could not be had from conda-forge." >&2; exit 1; }; \
	done

# The client of tests/agent/test_mcp_clients.py.
typescript-sdk:
	@grep -qsxF '$(TYPESCRIPT_SDK)' build/typescript-sdk/installed || { \
	    npm install --silent --no-audit --no-fund --ignore-scripts --prefix build/typescript-sdk '$(TYPESCRIPT_SDK)' \
	    && echo '$(TYPESCRIPT_SDK)' >build/typescript-sdk/installed; }

# On conda-forge's newest Python, or on another: make test-newest CONDA_PYTHON=python=3.12
test-newest: install-newest
	@$(MAKE) --no-print-directory run-newest

install-newest: | $(BIN)/uv
	@command -v micromamba >/dev/null || { echo "make test-newest needs micromamba on PATH." >&2; exit 1; }
	rm -rf build/newest
	micromamba create --quiet --yes --prefix "$(CURDIR)/build/newest" \
	    --override-channels --channel conda-forge '$(CONDA_PYTHON)' >/dev/null
	$(UV) pip install --python build/newest/bin/python --editable '.[test]'
	build/newest/bin/python tests/lighten_install.py

run-newest:
	build/newest/bin/python -VV
	build/newest/bin/pytest -q $(PARALLEL) $(CORE_TESTS) $(LANGUAGE_TESTS)

# The launcher's use of private names, on each supported Python between the oldest and the newest.
test-between: install-between
	@$(MAKE) --no-print-directory run-between

install-between: | $(BIN)/uv
	set -e; for version in $(BETWEEN); do \
	    rm -rf build/$$version; \
	    micromamba create --quiet --yes --prefix "$(CURDIR)/build/$$version" \
	        --override-channels --channel conda-forge python=$$version >/dev/null; \
	    $(UV) pip install --python build/$$version/bin/python --editable . pytest pytest-timeout; \
	    build/$$version/bin/python tests/lighten_install.py; \
	done

run-between:
	printf '%s\n' $(BETWEEN) | xargs -P 0 -I VERSION \
	    env build/VERSION/bin/pytest -q -p no:cacheprovider --basetemp build/VERSION/tmp tests/workers/test_forks.py tests/workers/test_on_demand.py

# With the oldest version of each dependency that setup.cfg allows.
test-oldest: install-oldest
	@$(MAKE) --no-print-directory run-oldest

install-oldest: | $(BIN)/uv
	rm -rf build/oldest
	$(UV) venv --python $(BIN)/python build/oldest
	$(UV) pip install --python build/oldest/bin/python --resolution lowest-direct --editable '.[test]'
	build/oldest/bin/python tests/lighten_install.py

run-oldest:
	build/oldest/bin/pytest -q $(PARALLEL) $(DEPENDENCY_TESTS)

# Each process gets at most 2 GiB of data, the model checker 30 minutes, and the real processes 15.
stress: .venv/has-test
	ulimit -d 2097152 && $(BIN)/pytest -q -s --timeout 900 tests/model/stress.py tests/proof/stress.py tests/sessions/stress.py tests/cluster/stress.py

# 250,000 spawns and 25,000 kills, two pieces at a time. SCALE=0.01 gives a hundredth of that.
stress-long: .venv/has-test
	rm -rf build/stress-long
	-@$(MAKE) --no-print-directory --keep-going --jobs 2 $(addprefix stress-long-,plain machines session cluster jobs nested)
	@$(MAKE) --no-print-directory stress-long-totals

# One piece, within an hour and 2 GiB of data for each process, or the totals of those that have run.
stress-long-%: .venv/has-test
	@ulimit -d 2097152 && $(BIN)/pytest -q -s --timeout 3600 tests/proof/stress_long.py::test_$*

lint: .venv/has-lint
	$(BIN)/ralx ci --timeout 10m .ci/checks.ral

# For example: make bench ROWS='--rounds 3 spawn start'
bench: bench-install
	@for peer in nu:nushell parallel:parallel pueue:pueue; do \
	    PATH="$$PATH:$(PEERS)/bin" command -v $${peer%:*} >/dev/null && continue; \
	    if [ -d $(PEERS)/conda-meta ]; then verb=install; else verb=create; fi; \
	    [ -n "$(CONDA)" ] && "$(CONDA)" $$verb --quiet --yes --prefix "$(CURDIR)/$(PEERS)" \
	        --override-channels --channel conda-forge $${peer#*:} >/dev/null \
	        || echo "Skipping $${peer#*:}: it is not on PATH, and could not be had from conda-forge."; \
	done
	$(BENCH)/python benchmarks/peers.py $(ROWS)

bench-more: bench-install
	$(BENCH)/python benchmarks/scaling.py
	$(BENCH)/python benchmarks/soak.py
	$(BENCH)/python benchmarks/shell.py
	$(BENCH)/python benchmarks/lsp.py
	$(BENCH)/python benchmarks/sandbox.py

# A copy of ralx as it is now. setuptools would ship whatever an earlier build left in build/lib.
bench-install: | $(BENCH)/pip
	rm -rf build/lib
	$(BENCH)/pip install --quiet --disable-pip-version-check '.[bench]' || \
	    { echo "Skipping the peers that pip installs."; $(BENCH)/pip install --quiet .; }

$(BENCH)/pip:
	$(PYTHON) -m venv build/bench

clean:
	rm -rf .venv build dist *.egg-info

$(BIN)/pip:
	$(PYTHON) -m venv .venv

$(BIN)/uv: | $(BIN)/pip
	$(PIP_INSTALL) 'uv>=0.5'

.venv/has-ralx: setup.cfg | $(BIN)/pip
	$(INSTALL) .
	$(BIN)/python tests/lighten_install.py
	touch $@

.venv/has-%: setup.cfg | $(BIN)/pip
	$(INSTALL) '.[$*]'
	$(BIN)/python tests/lighten_install.py
	touch $@
