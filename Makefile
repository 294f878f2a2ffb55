PYTHON ?= python3
VENV ?= .venv
TORCH_CPU_INDEX ?= https://download.pytorch.org/whl/cpu

BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip --disable-pip-version-check
INSTALL := $(PIP) install -qq --no-compile --constraint requirements/constraints.txt
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist loadgroup --no-loadscope-reorder
TORCH := $(shell grep '^torch==' requirements/constraints.txt)
CUDA_SOURCES := $(wildcard kernels/kogd_kernels/mono/cuda/*/* tests/kernels/emulator/*.* tests/kernels/emulator/*/*)

# Packages are installed uncompiled, so without bytecode every worker would spend seconds compiling torch again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow lint lint-vscode format setup compilers torch

# The demo needs PyTorch only for an NVIDIA GPU.
demo: $(VENV)/$(if $(shell nvidia-smi -L >/dev/null 2>&1 && echo found),.engine,.laptop)
	@$(BIN)/python examples/demo.py

test: $(VENV)/.development
	$(PYTEST) -m 'not slow' $(PYTEST_ARGS)

test-slow: $(VENV)/.development
	$(PYTEST) -m slow $(PYTEST_ARGS)

lint: $(VENV)/.development
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/clang-format --dry-run --Werror $(CUDA_SOURCES)
	$(BIN)/mypy
	$(BIN)/lint-imports

lint-vscode:
	cd editors/vscode && npm ci --no-audit --no-fund && npm run lint

format: $(VENV)/.development
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format
	$(BIN)/clang-format -i $(CUDA_SOURCES)

setup: $(VENV)/.development

compilers: $(VENV)/.compilers

torch: $(VENV)/.torch

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit("kogd needs Python 3.11 or later: name one with PYTHON=..." if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv $(VENV)

# On Linux, pip's usual torch brings several GB of CUDA. With no GPU, look for the CPU build first: among pip's own
# sources, then in PyTorch's index. The last line keeps a build found so, and otherwise takes the usual one.
$(VENV)/.torch: requirements/constraints.txt | $(BIN)/pip
	@echo "Installing $(TORCH) into $(VENV)"
	@nvidia-smi -L >/dev/null 2>&1 \
		|| $(INSTALL) --no-deps '$(TORCH)+cpu' 2>/dev/null \
		|| $(INSTALL) --no-deps --retries 0 --timeout 10 --index-url '$(TORCH_CPU_INDEX)' '$(TORCH)+cpu' 2>/dev/null \
		|| echo "Found no CPU-only build of torch; taking the usual one"
	@$(INSTALL) '$(TORCH)'
	@touch $@

$(VENV)/.engine: $(VENV)/.torch pyproject.toml
	@echo "Installing kogd and its engine"
	@$(INSTALL) --editable '.[engine]'
	@touch $@

$(VENV)/.laptop: pyproject.toml requirements/constraints.txt | $(BIN)/pip
	@echo "Installing kogd and llama.cpp into $(VENV)"
	@$(INSTALL) --editable '.[laptop]'
	@touch $@

$(VENV)/.development: $(VENV)/.engine $(VENV)/.laptop requirements/development.txt
	@echo "Installing the development tools"
	@$(INSTALL) --requirement requirements/development.txt
	@touch $@

$(VENV)/.compilers: $(VENV)/.torch requirements/compilers.txt
	@echo "Installing the GPU compilers, unless torch brought them"
	@$(BIN)/python -c 'import sys, torch.version; sys.exit(torch.version.cuda is None)' 2>/dev/null \
		|| $(INSTALL) --requirement requirements/compilers.txt
	@touch $@
