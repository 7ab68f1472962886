# Every target first installs what it lacks; see docs/reference/tools.md.
JOBS ?= $(shell nproc)
PYTHON := .venv/bin/python
export PATH := $(CURDIR)/build/bin:$(PATH):$(if $(CUDA_HOME),$(CUDA_HOME)/bin:)$(CURDIR)/.venv/bin

.PHONY: build packages venv demo test test-lit test-python lint release wheel clean

build: packages
	@test -f build/build.ninja || cmake -G Ninja -B build
	cmake --build build --parallel $(JOBS)

packages:
	@scripts/install-packages.sh build

venv: packages
	@scripts/create-venv.sh

demo: build venv
	@scripts/demo.sh

test: test-lit test-python

test-lit: build venv
	lit-22 -sv --show-unsupported -j $(JOBS) build/test

test-python: build venv
	$(PYTHON) -m pytest --numprocesses $(JOBS) $(PYTEST_FLAGS)

lint: build venv
	@scripts/install-packages.sh lint
	JOBS=$(JOBS) scripts/lint.sh

release: build
	@scripts/release.sh

wheel: build venv
	$(PYTHON) -m pip wheel --disable-pip-version-check --no-deps --wheel-dir build/wheel .

clean:
	rm -rf build dist
