# The everyday commands. CMake does the building.

BUILD ?= build
PREFIX ?= /usr/local
# Another compiler's new warning must not stop a user's build; CI turns this on.
WERROR ?= OFF
# `make test TESTS=cli` runs the tests whose names match.
TESTS ?= .
# `make bench ONLY='one host'` runs the rows that match.
ONLY ?=

CONFIGURE = cmake -G Ninja -S . -B $(BUILD) --log-level=WARNING -DANYVERBS_WERROR=$(WERROR)
CTEST = ctest --test-dir $(BUILD) --parallel $$(nproc) --output-on-failure --no-tests=error

.PHONY: all dependencies install package demo configure-tests build-tests test test-interop test-conda lint bench clean
.NOTPARALLEL:

all:
	@test -f $(BUILD)/build.ninja || $(CONFIGURE) -DBUILD_TESTING=OFF
	@cmake --build $(BUILD)

dependencies:
	@scripts/install-packages build

install: all
	@cmake --install $(BUILD) --prefix "$(PREFIX:~/%=$(HOME)/%)" >/dev/null
	@echo 'Installed $(DESTDIR)$(PREFIX)/bin/anyverbs'

package:
	@scripts/install-packages build package
	@$(MAKE) --no-print-directory all
	@cpack --config $(BUILD)/CPackConfig.cmake -B $(BUILD)/packages

demo:
	@scripts/install-packages build demo
	@$(MAKE) --no-print-directory all
	@scripts/demo $(BUILD)/bin/anyverbs

configure-tests:
	@scripts/install-packages build demo package test
	@$(CONFIGURE) -DBUILD_TESTING=ON

build-tests: configure-tests
	@cmake --build $(BUILD)

# A test with a label belongs to a target of its own.
test: build-tests
	$(CTEST) --tests-regex '$(TESTS)' --label-exclude .

# Against the kernel's Soft-RoCE, in a QEMU guest.
test-interop: build-tests
	@scripts/install-packages interop
	@tests/network/build-guest $(BUILD)/guest
	$(CTEST) --label-regex interop

# With conda-forge's current UCX, libfabric, Open MPI and rdma-core tools. Needs micromamba or conda.
test-conda: build-tests
	@scripts/conda-environment $(BUILD)/conda libfabric openmpi rdma-core ucx
	$(CTEST) --label-regex conda

lint: configure-tests
	@scripts/install-packages lint
	@scripts/lint $(BUILD)

bench: build-tests
	@scripts/install-packages interop bench
	@tests/network/build-guest $(BUILD)/guest
	bench/run $(BUILD) --only '$(ONLY)'

clean:
	rm -rf $(BUILD)
