PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
NATIVE := $(shell find csrc -name '*.cpp' -o -name '*.h')
NATIVE_TESTS := $(wildcard tests/native/*.cpp tests/native/*.h)

.PHONY: install demo test lint format bench sanitize emulate wheel-check git-check fuzz

install: $(INSTALLED)

$(BIN)/python:
	$(PYTHON) -m venv .venv

$(INSTALLED): pyproject.toml constraints.txt $(shell find csrc -name CMakeLists.txt) \
		CMakeLists.txt $(NATIVE) | $(BIN)/python
	$(BIN)/python -m pip install --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/edgebayes demo

# Two workers, with one thread of torch and BLAS each, so that neither spins for the other.
test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

# $(call native,NAME,CMAKE OPTIONS) builds build/NAME/native_tests, which needs no Python.
native = cmake -S . -B build/$1 -G Ninja --log-level=WARNING -DEDGEBAYES_WERROR=ON \
	-DCMAKE_RUNTIME_OUTPUT_DIRECTORY=$(CURDIR)/build/$1 $2 && cmake --build build/$1
sanitized = -DCMAKE_CXX_FLAGS='-O1 -g1 -fno-sanitize-recover=all -fsanitize=$1'
ADDRESS := address,undefined,float-cast-overflow
AARCH64 := -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
	-DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ -DCMAKE_EXE_LINKER_FLAGS=-static

sanitize:
	$(call native,address,$(call sanitized,$(ADDRESS)))
	build/address/native_tests
	$(call native,thread,$(call sanitized,thread))
	build/thread/native_tests 0.5

# qemu64 without SSE3 is the first x86-64. Haswell has AVX2, and no AVX-512.
emulate:
	$(call native,aarch64,-DCMAKE_BUILD_TYPE=Release $(AARCH64))
	qemu-aarch64 build/aarch64/native_tests
	$(call native,x86,-DCMAKE_BUILD_TYPE=Release)
	qemu-x86_64 -cpu qemu64,-pni build/x86/native_tests 0.5
	qemu-x86_64 -cpu Haswell,check=off build/x86/native_tests 0.1

wheel-check: install
	$(BIN)/pytest -m wheel tests/release

git-check: install
	$(BIN)/pytest -m git tests/release

fuzz: install
	cd tests && ../$(BIN)/python -m bundle.fuzzer --seconds 180

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(NATIVE) $(NATIVE_TESTS)

format: install
	$(BIN)/ruff check --fix
	$(BIN)/ruff format
	$(BIN)/clang-format -i $(NATIVE) $(NATIVE_TESTS)

bench: install
	$(BIN)/python benchmarks/head.py
	$(BIN)/python benchmarks/early_stop.py
	$(BIN)/python benchmarks/start_up.py
	$(BIN)/python benchmarks/interfaces.py
