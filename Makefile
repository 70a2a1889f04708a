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
ctest-in = ctest --test-dir $(1) --parallel $$(nproc) --output-on-failure --no-tests=error
CTEST = $(call ctest-in,$(BUILD))

.PHONY: all dependencies install package demo configure-tests build-tests test soak test-interop test-conda lint bench clean
.PHONY: configure-address configure-thread test-address test-thread build-fuzzers fuzz fuzz-soak cross-arm64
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

# The long forms of the robustness tests. `make soak SEED=2` draws other moments and sequences.
soak: build-tests fuzz-soak
	$(CTEST) --label-regex soak --verbose

# Against the kernel's Soft-RoCE, in a QEMU guest.
test-interop: build-tests
	@scripts/install-packages interop
	@tests/network/build-guest $(BUILD)/guest
	$(CTEST) --label-regex interop

# With conda-forge's current UCX, libfabric, Open MPI and rdma-core tools. Needs micromamba or conda.
test-conda: build-tests
	@scripts/conda-environment $(BUILD)/conda libfabric openmpi rdma-core ucx
	$(CTEST) --label-regex conda

# Each of these has a build of its own under $(BUILD), made for speed of building.
VARIANT = cmake -G Ninja -S . --log-level=WARNING -DANYVERBS_WERROR=$(WERROR) -DANYVERBS_LTO=OFF \
	-DCMAKE_BUILD_TYPE=None -DCMAKE_C_FLAGS='-O1 -g1'
SANITIZE_address = address,undefined,fuzzer-no-link
SANITIZE_thread = thread
COMPILER_address = clang
COMPILER_thread = gcc
# The model runs none of our code. The other two link unsanitized programs with the libraries.
SKIP = model/waking|package/installed|extensions/releases
SKIP_address = $(SKIP)
# DAPL's own threads are ordered by nothing but sleeps.
SKIP_thread = $(SKIP)|programs/dapl
# `make fuzz-soak FUZZ_SECONDS=3600` gives each target an hour.
FUZZ_SECONDS ?= 60
FUZZ = $(call ctest-in,$(BUILD)/address) --tests-regex '$(TESTS)' --label-regex fuzz

configure-address configure-thread: configure-%:
	@scripts/install-packages build demo test sanitize
	@$(VARIANT) -B $(BUILD)/$* -DCMAKE_C_COMPILER=$(COMPILER_$*) -DANYVERBS_SANITIZE=$(SANITIZE_$*)

# The suite under AddressSanitizer and UBSan, or ThreadSanitizer.
test-address test-thread: test-%: configure-%
	@cmake --build $(BUILD)/$*
	$(call ctest-in,$(BUILD)/$*) --tests-regex '$(TESTS)' \
		--label-exclude . --exclude-regex '$(SKIP_$*)'

build-fuzzers: configure-address
	@cmake --build $(BUILD)/address --target fuzzers

fuzz: build-fuzzers
	$(FUZZ)

fuzz-soak: build-fuzzers
	FUZZ_SECONDS=$(FUZZ_SECONDS) $(FUZZ)

# Against arm64 packages that are only unpacked.
cross-arm64:
	@scripts/install-packages build cross
	@scripts/arm64-sysroot $(BUILD)/arm64/sysroot
	@$(VARIANT) -B $(BUILD)/arm64 --toolchain cmake/Arm64.cmake -DBUILD_TESTING=OFF \
		-DCMAKE_SYSROOT=$(abspath $(BUILD))/arm64/sysroot
	@cmake --build $(BUILD)/arm64

lint: configure-tests
	@scripts/install-packages lint
	@scripts/lint $(BUILD)

bench: build-tests
	@scripts/install-packages interop bench
	@tests/network/build-guest $(BUILD)/guest
	bench/run $(BUILD) --only '$(ONLY)'

clean:
	rm -rf $(BUILD)
