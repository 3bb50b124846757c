# make pipeline NAME=rbc [DEVICE=cuda] [ARGS="--seed 1"]    builds flowtune and runs pipelines/rbc.toml
# make test | test-slurm | lint | lint-cuda | bench | gpu-check | gpu-dry-run | schemas

NAME ?= rbc
CARGO_TARGET_DIR ?= target
# What scripts/setup fetches goes here, and nowhere else outside the system's packages.
FLOWTUNE_TOOLS ?= $(HOME)/.cache/flowtune/tools
export CARGO_TARGET_DIR FLOWTUNE_TOOLS
export PATH := $(FLOWTUNE_TOOLS)/cmake/bin:$(PATH):$(HOME)/.cargo/bin:$(FLOWTUNE_TOOLS)/cuda/bin

FLOWTUNE := $(abspath $(CARGO_TARGET_DIR))/release/flowtune
FLOWTUNE_CUDA := $(abspath $(CARGO_TARGET_DIR))/cuda/release/flowtune
FOR_DEVICE := $(if $(filter cuda%,$(DEVICE)),$(FLOWTUNE_CUDA),$(FLOWTUNE))
SOURCES := Cargo.toml Cargo.lock build.rs $(shell find src)
CARGO := --release --locked
BUNDLE := $(abspath $(CARGO_TARGET_DIR))/gpu-check
TEST_TOOLS := $(FLOWTUNE_TOOLS)/test/bin
WEB_TOOLS := $(FLOWTUNE_TOOLS)/web/node_modules/.bin
BENCH_TOOLS := $(FLOWTUNE_TOOLS)/bench/bin

.PHONY: pipeline build test test-slurm lint bench bench-step bench-engine bench-data bench-metrics schemas
.PHONY: test-examples licences bench-labels bench-stages
.PHONY: lint-cuda gpu-check gpu-dry-run

pipeline: $(FOR_DEVICE)
	@"$(FOR_DEVICE)" run "pipelines/$(NAME).toml" $(if $(DEVICE),--device "$(DEVICE)") $(ARGS)

build: $(FOR_DEVICE)

# Cargo takes longer to find nothing to do than a cached pipeline takes to run, so it is asked only after an edit.
$(FLOWTUNE): $(SOURCES)
	@scripts/setup build
	cargo build $(CARGO)
	@touch "$@"

# It has a folder of its own, and shares the dependencies that CUDA does not touch.
$(FLOWTUNE_CUDA): $(SOURCES)
	@scripts/setup build cuda
	CARGO_BUILD_BUILD_DIR="$(abspath $(CARGO_TARGET_DIR))" scripts/with-cuda sh -c \
		'cargo rustc $(CARGO) --target-dir "$(CARGO_TARGET_DIR)/cuda" --features cuda --bin flowtune -- -C "link-arg=-Wl,-rpath,$$CUDA_HOME/lib:$$CUDA_HOME/lib64"'
	@touch "$@"

test:
	@scripts/setup build test browser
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
	@scripts/setup build test web
	cargo fmt --check
	cargo clippy $(CARGO) --all-targets -- -D warnings
	"$(TEST_TOOLS)/ruff" check .
	"$(TEST_TOOLS)/mypy"
	"$(TEST_TOOLS)/shellcheck" .ci/run scripts/* tests/*.sh
	"$(WEB_TOOLS)/biome" lint --error-on-warnings src/label
	"$(WEB_TOOLS)/tsc" --checkJs --strict --noEmit --target es2022 src/label/page.js

# Type-checks the `cuda` feature with no toolkit. The two overrides keep its empty kernels apart from a real build's.
lint-cuda:
	@scripts/setup build
	NVCC="$(abspath scripts/lean-nvcc)" NO_KERNELS=1 CUDA_COMPUTE_CAP=80 CUDARC_CUDA_VERSION=13000 \
		cargo clippy $(CARGO) --features cuda --config profile.release.package.candle-kernels.debug=1 \
		--config profile.release.package.cudarc.debug=1 -- -D warnings

gpu-dry-run: $(FLOWTUNE_CUDA)
	scripts/with-cuda sh -c 'python3 tests/gpu/dry_run.py "$(FLOWTUNE_CUDA)" "$$CUDA_HOME/lib/stubs"'

gpu-check: $(FLOWTUNE_CUDA)
	rm -rf "$(BUNDLE)" && mkdir "$(BUNDLE)"
	strip -o "$(BUNDLE)/flowtune" "$(FLOWTUNE_CUDA)"
	cp tests/gpu/check.py tests/gpu/stages.toml pipelines/rbc.toml benches/train_step.py "$(BUNDLE)"
	tar -C "$(CARGO_TARGET_DIR)" -I 'xz -3 -T0' -cf "$(BUNDLE).tar.xz" gpu-check
	@du -h "$(BUNDLE).tar.xz"
	@echo 'On a machine with a GPU: tar xf gpu-check.tar.xz && python3 gpu-check/check.py'

# One at a time, so that no timing shares the machine.
bench:
	$(MAKE) bench-step
	$(MAKE) bench-engine
	$(MAKE) bench-data
	$(MAKE) bench-metrics
	$(MAKE) bench-stages
	$(MAKE) bench-labels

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

bench-labels: $(FLOWTUNE)
	python3 benches/labels.py "$(FLOWTUNE)" 50 $(ARGS)

schemas: $(FLOWTUNE)
	"$(FLOWTUNE)" schema pipeline > schemas/pipeline.json
	"$(FLOWTUNE)" schema tables > schemas/tables.json
	"$(FLOWTUNE)" schema pipeline --markdown > docs/reference/stages.md
	"$(FLOWTUNE)" schema tables --markdown > docs/reference/tables.md
