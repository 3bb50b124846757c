# make pipeline NAME=rbc [ARGS="--seed 1"]    builds flowtune and runs pipelines/rbc.toml
# make test | test-slurm | lint | bench | schemas

NAME ?= rbc
CARGO_TARGET_DIR ?= target
# What scripts/setup fetches goes here, and nowhere else outside the system's packages.
FLOWTUNE_TOOLS ?= $(HOME)/.cache/flowtune/tools
export CARGO_TARGET_DIR FLOWTUNE_TOOLS
export PATH := $(FLOWTUNE_TOOLS)/cmake/bin:$(PATH):$(HOME)/.cargo/bin

FLOWTUNE := $(abspath $(CARGO_TARGET_DIR))/release/flowtune
CARGO := --release --locked
TEST_TOOLS := $(FLOWTUNE_TOOLS)/test/bin
BENCH_TOOLS := $(FLOWTUNE_TOOLS)/bench/bin

.PHONY: pipeline build test test-slurm lint bench bench-step bench-engine bench-data bench-metrics schemas
.PHONY: test-examples licences bench-stages

pipeline: $(FLOWTUNE)
	@"$(FLOWTUNE)" run "pipelines/$(NAME).toml" $(if $(DEVICE),--device "$(DEVICE)") $(ARGS)

build: $(FLOWTUNE)

# Cargo takes longer to find nothing to do than a cached pipeline takes to run, so it is asked only after an edit.
$(FLOWTUNE): Cargo.toml Cargo.lock build.rs $(shell find src)
	@scripts/setup build
	cargo build $(CARGO)
	@touch "$@"

test:
	@scripts/setup build test
	cargo test $(CARGO)
	FLOWTUNE="$(FLOWTUNE)" "$(TEST_TOOLS)/pytest" -q tests/python

test-slurm:
	@scripts/setup build slurm
	tests/with-slurm.sh cargo test $(CARGO) --test product slurm -- --ignored

test-examples: $(FLOWTUNE)
	@scripts/setup bench
	FLOWTUNE="$(FLOWTUNE)" PATH="$(BENCH_TOOLS):$$PATH" pytest -q tests/examples

licences:
	@command -v cargo-deny >/dev/null || cargo install --locked cargo-deny
	cargo deny check licenses

lint:
	@scripts/setup build test
	cargo fmt --check
	cargo clippy $(CARGO) --all-targets -- -D warnings
	"$(TEST_TOOLS)/ruff" check .
	"$(TEST_TOOLS)/mypy"
	"$(TEST_TOOLS)/shellcheck" .ci/run scripts/setup tests/*.sh

# One at a time, so that no timing shares the machine.
bench:
	$(MAKE) bench-step
	$(MAKE) bench-engine
	$(MAKE) bench-data
	$(MAKE) bench-metrics
	$(MAKE) bench-stages

bench-step: $(FLOWTUNE)
	@scripts/setup bench
	"$(BENCH_TOOLS)/python" benches/compare.py "$(FLOWTUNE)"

bench-engine: $(FLOWTUNE)
	@scripts/setup bench
	PATH="$(BENCH_TOOLS):$$PATH" python benches/engine.py "$(FLOWTUNE)"

bench-data: $(FLOWTUNE)
	@scripts/setup bench
	"$(BENCH_TOOLS)/python" benches/data.py "$(FLOWTUNE)"
	"$(BENCH_TOOLS)/python" benches/readers.py "$(FLOWTUNE)"

bench-metrics: $(FLOWTUNE)
	@scripts/setup bench
	"$(BENCH_TOOLS)/python" benches/metrics.py "$(FLOWTUNE)"

bench-stages: $(FLOWTUNE)
	@scripts/setup bench
	"$(BENCH_TOOLS)/python" benches/stages.py "$(FLOWTUNE)"

schemas: $(FLOWTUNE)
	"$(FLOWTUNE)" schema pipeline > schemas/pipeline.json
	"$(FLOWTUNE)" schema tables > schemas/tables.json
	"$(FLOWTUNE)" schema pipeline --markdown > docs/reference/stages.md
	"$(FLOWTUNE)" schema tables --markdown > docs/reference/tables.md
