# Every target does its own set-up, in .venv.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt
QUICK := simulation placement constraints scheduling forest preemption manifests reading

.PHONY: demo run test quick lint conformance optimum bench loadtest proto manifests tools constraints clean

demo: .venv/installed ## Show a placement, a preemption and a "does not fit"
	@$(BIN)/rackwise demo

run: .venv/installed ## Serve the example cluster until Ctrl-C
	@$(BIN)/rackwise demo --stay

test: .venv/installed-dev ## Run the tests
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile $(ARGS)

quick: ## Run the tests that need no server, in about a minute
	@$(MAKE) --no-print-directory test ARGS="$(addprefix tests/,$(QUICK)) $(ARGS)"

lint: .venv/installed-dev ## Check style, types and layers
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

conformance: .venv/installed ## Compare with Kueue's answers and the proven optimum
	$(BIN)/python tests/conformance/judge/run.py --command "$(BIN)/rackwise plan --batch -" $(ARGS)

optimum: .venv/installed ## Measure the harm against the proven optimum on the hard cases
	cd tests/conformance/judge && export PATH="$(CURDIR)/$(BIN):$$PATH" && \
		python score.py --verbose hard/* && python run.py hard/queues.jsonl.gz

bench: .venv/installed ## Time the planner and the service
	$(BIN)/python loadtest/bench.py $(ARGS)

loadtest: .venv/installed-dev ## Load a server of its own with Locust
	$(BIN)/python loadtest/run.py $(ARGS)

proto: .venv/installed-dev tools ## After a change to proto/: refuse a break, and generate the code
	.tools/bin/buf breaking proto --against proto/released.binpb
	.tools/bin/buf build proto --exclude-source-info -o proto/released.binpb
	$(BIN)/python proto/generate.py

manifests: tools ## After a change to the Helm chart: make docker/kubernetes from it
	docker/helm/render-manifests .tools/bin/helm docker/kubernetes

tools: .tools/installed ## Get etcd, kube-apiserver, helm and the like for the tests (needs micromamba)

.tools/installed: Makefile
	micromamba $(if $(wildcard .tools/conda-meta),install,create) --yes --quiet \
		--prefix "$(CURDIR)/.tools" --override-channels -c conda-forge \
		etcd=3.4 kubernetes-server=1.34 kubernetes-client=1.34 kubernetes-helm=4 prometheus \
		buf grpcurl docker-compose openssl
	@touch $@

constraints: ## Pin the newest versions
	rm -rf .venv
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -e '.[dev]'
	$(BIN)/python -m pip freeze --exclude-editable > constraints.txt

clean:
	rm -rf .venv .tools dist

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "Rackwise needs Python 3.11 or later: try make PYTHON=python3.11" >&2; exit 1; }
	$(PYTHON) -m venv .venv || { rm -rf .venv; exit 1; }

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing Rackwise in .venv" >&2
	@$(INSTALL) -e .
	@touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing Rackwise and its test tools in .venv" >&2
	@$(INSTALL) -e '.[dev]'
	@touch $@ .venv/installed
