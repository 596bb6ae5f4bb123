# Everything that is built or installed, apart from system packages, goes under build/.
RELEASE := build/release
SANITIZED := build/sanitized
VENV := build/venv
C_FILES = $(shell find include core sender plugin cli examples python tests -name '*.[ch]')

.PHONY: all demo test test-c test-python python lint format clean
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

test: test-c test-python

test-c: all
	@scripts/setup test
	meson configure $(RELEASE) -Dtests=true
	ninja -C $(RELEASE)
	$(RELEASE)/tests/c/tests
	$(call build,$(SANITIZED),-Dtests=true -Dwerror=true -Doptimization=1 -Ddebug=true \
		-Db_sanitize=address$(COMMA)undefined -Db_lundef=false)
	UBSAN_OPTIONS=halt_on_error=1:print_stacktrace=1 $(SANITIZED)/tests/c/tests
COMMA := ,

test-python: all python
	$(VENV)/bin/python -m pytest -q

$(VENV)/installed: requirements-dev.txt
	@scripts/setup build test
	python3 -m venv $(VENV)
	$(VENV)/bin/pip install -q -r requirements-dev.txt
	touch $@

# Installs the package, and the `refit` command, into the virtual environment.
python: $(VENV)/installed
	. $(VENV)/bin/activate && pip install -q --no-build-isolation --no-deps \
		--config-settings=build-dir=build/wheel .

lint: python
	@scripts/setup lint
	$(call build,$(RELEASE))
	meson configure $(RELEASE) -Dtests=true && ninja -C $(RELEASE) build.ninja
	clang-format --dry-run --Werror $(C_FILES)
	printf '%s\n' $(filter-out python/% %.h,$(C_FILES)) | \
		xargs -P $$(nproc) -n 4 clang-tidy --quiet -p $(RELEASE)
	clang-tidy --quiet -p build/wheel $(filter python/%.c,$(C_FILES))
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
