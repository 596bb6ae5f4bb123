# Everything that is built or installed, apart from system packages, goes under build/.
RELEASE := build/release
SANITIZED := build/sanitized
SANITIZERS := -Doptimization=1 -Ddebug=true -Db_lundef=false -Db_sanitize=address,undefined \
	-Dc_args=-fno-sanitize-recover=all
FUZZ := build/fuzz
FUZZ_SECONDS ?= 60
FUZZ_TARGETS = $(basename $(notdir $(wildcard tests/fuzz/*.c)))
VENV := build/venv
# The environment has a newer meson, whose build folders the system's could not read.
export PATH := $(subst $(abspath $(VENV))/bin:,,$(PATH))
# The driver double is built only where the library has its CUDA code. Read after the build.
HAS_CUDA = $(shell test -e $(RELEASE)/tests/double/libcuda.so.1 && echo yes)
WITHOUT_CUDA_UNBUILT := tests/double/% $(filter-out %/absent.c,$(wildcard core/cuda/*.c))
UNBUILT = $(if $(HAS_CUDA),core/cuda/absent.c,$(WITHOUT_CUDA_UNBUILT))
C_FILES = $(shell find include core sender plugin cli examples shims bench python tests -name '*.[ch]')

.PHONY: all demo test test-c test-python test-conformance tested-release sanitized python lint format clean
.PHONY: bench fuzz fuzzers test-aarch64 wheel
.NOTPARALLEL:

# $(call build,FOLDER,MESON OPTIONS)
define build
	test -f $(1)/build.ninja || meson setup $(1) $(2)
	ninja -C $(1)
endef

all:
	@scripts/setup build
	$(call build,$(RELEASE))

demo: all
	@examples/demo $(RELEASE)

test: test-c test-faults test-python test-conformance

test-c: tested-release sanitized
	$(RELEASE)/tests/c/tests
	$(if $(HAS_CUDA),$(RELEASE)/tests/double/test_double)
	@# Criterion passes a test that leaks, so the sanitizers' reports are checked as well.
	rm -f $(SANITIZED)/finding.*
	ASAN_OPTIONS=log_path=$(abspath $(SANITIZED))/finding $(SANITIZED)/tests/c/tests; \
		status=$$?; ! cat $(SANITIZED)/finding.* 2>/dev/null && exit $$status

tested-release: all
	@scripts/setup test
	meson configure $(RELEASE) -Dtests=true
	ninja -C $(RELEASE)

sanitized:
	@scripts/setup build test
	$(call build,$(SANITIZED),-Dtests=true $(SANITIZERS))

test-python: python tested-release sanitized
	REFIT_COMMAND=$(SANITIZED)/cli/refit $(VENV)/bin/python -m pytest -q

test-conformance: python tested-release
	REFIT_BACKEND=host $(VENV)/bin/python -m pytest -q tests/conformance
	$(if $(HAS_CUDA),REFIT_BACKEND=double $(VENV)/bin/python -m pytest -q tests/conformance, \
		@echo "Skipping the suite on the driver double, which needs nvcc to build")

bench: python tested-release
	$(VENV)/bin/python -m bench table

# Only the copy code is built, so no library for aarch64 is needed but the C library.
test-aarch64:
	@scripts/setup aarch64
	mkdir -p build/aarch64
	aarch64-linux-gnu-gcc -std=c11 -D_GNU_SOURCE -O3 -fno-trapping-math -Wall -Wextra -static \
		-DRF_KERNEL=rf_kernel_portable -Iinclude -Icore -Itests/c/bare -o build/aarch64/tests \
		$(wildcard core/base/*.c core/copy/*.c core/layout/*.c) \
		$(addprefix tests/c/,bare/main.c reference.c test_cast.c test_copy.c) -lm
	qemu-aarch64 build/aarch64/tests

fuzz: $(FUZZ_TARGETS:%=fuzz-%)

fuzzers: export CC := clang
fuzzers:
	@scripts/setup build fuzz
	$(call build,$(FUZZ),-Dfuzz=true -Dcuda=disabled $(SANITIZERS))

# A target starts from tests/fuzz/seeds/NAME and uses tests/fuzz/NAME.dict, where those exist.
fuzz-%: fuzzers
	mkdir -p $(FUZZ)/corpus/$*
	$(FUZZ)/tests/fuzz/$* -max_total_time=$(FUZZ_SECONDS) -rss_limit_mb=1024 -timeout=10 \
		-close_fd_mask=2 -verbosity=0 -print_final_stats=1 -artifact_prefix=$(FUZZ)/$*- \
		$(addprefix -dict=,$(wildcard tests/fuzz/$*.dict)) \
		$(FUZZ)/corpus/$* $(wildcard tests/fuzz/seeds/$*)

$(VENV)/installed: requirements-dev.txt
	@scripts/setup build test
	python3 -m venv $(VENV)
	$(VENV)/bin/pip install -q -r requirements-dev.txt
	touch $@

# Installs the package, and the `refit` command, into the virtual environment.
python: $(VENV)/installed
	. $(VENV)/bin/activate && pip install -q --no-build-isolation --no-deps \
		--config-settings=build-dir=build/wheel .

wheel: $(VENV)/installed
	. $(VENV)/bin/activate && python scripts/make_wheel.py

lint: python tested-release
	@scripts/setup lint
	@clang-format --dry-run --Werror $(C_FILES)
	@printf '%s\n' $(filter-out python/% %.h $(UNBUILT),$(C_FILES)) | \
		xargs -P $$(nproc) -n 1 clang-tidy --quiet -p $(RELEASE)
	@printf '%s\n' $(filter python/%.c,$(C_FILES)) | xargs -n 1 clang-tidy --quiet -p build/wheel
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/ruff check
	$(VENV)/bin/mypy

format: $(VENV)/installed
	@scripts/setup lint
	clang-format -i $(C_FILES)
	$(VENV)/bin/ruff check --select I --fix --quiet
	$(VENV)/bin/ruff format

clean:
	rm -rf build

.PHONY: test-faults sweep soak tsan
FAULTS := tests/faults
THREADED := build/threaded
SOAKED_JOBS := 2to2+1.direct.pieces 2to2+1.bucket.stream 2to2+1.network.pieces
CROWDED_JOBS := 2to32.direct.pieces 2to32.network.pieces

test-faults: tested-release sanitized
	$(RELEASE)/$(FAULTS)/sweep -n 100 -s 1
	$(SANITIZED)/$(FAULTS)/sweep -n 30 -s 2
	$(RELEASE)/$(FAULTS)/sweep $$(cat $(FAULTS)/regressions)
	$(RELEASE)/$(FAULTS)/soak 400 20 $(SOAKED_JOBS)
	$(RELEASE)/$(FAULTS)/soak 8 2 $(CROWDED_JOBS)

sweep: tested-release
	$(RELEASE)/$(FAULTS)/sweep -k 1

soak: tested-release
	$(RELEASE)/$(FAULTS)/soak 10000 200 $(SOAKED_JOBS)
	$(RELEASE)/$(FAULTS)/soak 100 10 $(CROWDED_JOBS)

tsan:
	@scripts/setup build test
	test -f $(THREADED)/build.ninja || meson setup $(THREADED) -Dtests=true -Dcuda=disabled \
		-Doptimization=1 -Ddebug=true -Db_lundef=false -Db_sanitize=thread
	ninja -C $(THREADED) $(FAULTS)/races
	TSAN_OPTIONS=suppressions=$(FAULTS)/races.supp $(THREADED)/$(FAULTS)/races \
		2to2+1.direct.verified 2to2+1.bucket.delivery 2to2+1.network.pieces 2to2+1.nearby.stream
