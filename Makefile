# Each target makes its own virtual environment, in .venv, and installs what it needs.
PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --no-compile --constraint constraints.txt

.PHONY: demo test lint image

demo: .venv/train.installed
	SDL_VIDEODRIVER=dummy $(BIN)/dreamshield demo

test: .venv/safety-gymnasium.installed
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist loadgroup --no-loadscope-reorder

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Builds the CPU image with buildah, and shields an episode against it.
image: runs/demo/cartpole.shield
	docker/check-image.sh $< $(BUILD_OPTIONS)

runs/demo/cartpole.shield:
	$(MAKE) demo

# The check's benchmark as one file, for a GPU machine that has only torch and numpy.
dist/check.pyz: .venv/torch.installed $(shell find benchmarks shield_client shield_server -name '*.py')
	rm -rf dist/check
	$(INSTALL) --no-deps --target dist/check . cloudpickle farama-notifications gymnasium lark msgpack
	cp -r benchmarks dist/check
	touch dist/check/benchmarks/__init__.py
	$(BIN)/python -m zipapp dist/check --main benchmarks.check:main --compress --output $@

.venv/torch.installed: constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) $$(grep '^torch==' constraints.txt)
	touch $@

.venv/safety-gymnasium.installed: .venv/dev.installed
	$(INSTALL) --no-deps safety-gymnasium==1.0.0
	touch $@

.PRECIOUS: .venv/%.installed
.venv/%.installed: .venv/torch.installed pyproject.toml
	$(INSTALL) --editable '.[$*]'
	touch $@
