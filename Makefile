# A thin front for the `vild` command. Each target runs the stages that it needs first.
#
#   make demo
#   make all DATA=path/to/coco NOVEL=ov-coco
#
# DATA is a label file, a dataset's folder or archive, or a bare folder of photos.
# SET takes settings, as in SET="heads.epochs=4 seed=1". docs/commands.md has the other variables.

PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt
VILD := $(BIN)/vild

# A value as one word for the shell, whatever it holds. Only make's command line sets an option:
# the environment often has a NAME or a DATA of its own.
quote = '$(subst ','\'',$(1))'
given = $(if $(filter command,$(origin $(1))),$(value $(1)))
option = $(if $(call given,$(2)),$(1) $(call quote,$(call given,$(2))))
setting = $(if $(call given,$(2)),$(call quote,$(1)=$(call given,$(2))))
home = $(if $(filter ~/%,$(firstword $(1))),$(HOME)$(patsubst ~%,%,$(1)),$(1))

SOURCE = $(call quote,$(call home,$(or $(call given,DATA),$(error Name the data, as in: make $@ DATA=path/to/train.json))))
OPTIONS = $(call option,--images,IMAGES) $(call option,--val,VAL) $(call option,--holdout,HOLDOUT) \
	$(call option,--split,SPLIT) $(call option,--val-split,VAL_SPLIT) \
	$(call option,--novel,NOVEL) $(call option,--recipe,RECIPE) $(call option,--name,NAME) \
	$(call option,--out,OUT) $(call option,--proposer,PROPOSER) $(call option,--limit,LIMIT) \
	$(call option,--store,STORE) $(RUNNER_OPTIONS) $(call setting,proposals,M) \
	$(call setting,teacher,TEACHER) $(call setting,precision,PRECISION) $(call given,SET) $(call given,ARGS)
RUNNER_OPTIONS = $(call option,--runner,RUNNER) $(call option,--scheduler,SCHEDULER) \
	$(call option,--project,PROJECT) $(call option,--region,REGION) $(call option,--bucket,BUCKET) \
	$(call option,--worker-image,WORKER_IMAGE) $(call option,--gpu,GPU) $(call option,--beam,BEAM)

.PHONY: help install demo all import rpn proposals embed train eval status verify test lint reference kills ablation bench image

help:
	@sed -n '1,7s/^# \{0,1\}//p' Makefile

.venv/.installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(PIP) --editable .
	touch $@

.venv/.installed-dev: .venv/.installed
	$(PIP) --editable '.[dev]'
	touch $@

.venv/.installed-dask .venv/.installed-dataflow: .venv/.installed-%: .venv/.installed
	$(PIP) --editable '.[$*]'
	touch $@

install: .venv/.installed $(addprefix .venv/.installed-,$(filter dask dataflow,$(call given,RUNNER)))

demo: install
	$(VILD) demo $(strip $(call option,--out,OUT) $(call option,--store,STORE))

all: eval

import rpn proposals embed train eval: install
	@$(VILD) run $(SOURCE) --until $@ $(OPTIONS)

status verify: install
	@$(VILD) $@ $(call option,--store,STORE)

# Tiny models gain nothing from threads, so the files share the cores instead.
test: .venv/.installed-dev
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist loadfile

# mypy follows the folders' installed names through one link.
lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p build/src && ln -sfn ../.. build/src/vild
	MYPYPATH=build/src $(BIN)/mypy $(addprefix -p vild.,schemas models pipeline trainer workflows cli)

reference: install
	$(BIN)/python tests/reference.py

kills: .venv/.installed-dev
	$(BIN)/python -m pytest tests/cli/test_kills.py --kills-per-stage 10

ablation: install
	@$(VILD) ablate $(SOURCE) $(OPTIONS)

# Dataflow's workers unpickle the job, so they get the versions that .venv has.
image: .venv/.installed-dataflow
	docker build --platform linux/amd64 \
		--tag $(call quote,$(or $(call given,WORKER_IMAGE),$(error Name the image, as in: make image WORKER_IMAGE=REGION-docker.pkg.dev/PROJECT/vild/worker:1))) \
		--build-arg PYTHON="$$($(BIN)/python -c 'import sys; print(*sys.version_info[:2], sep=".")')" \
		--build-arg BEAM="$$($(BIN)/python -c 'import importlib.metadata as m; print(m.version("apache-beam"))')" \
		--build-arg PINS="$$($(BIN)/python -m pip freeze | grep -iE '^(fsspec|gcsfs|open.clip.torch|pillow|pydantic|timm)==' | xargs)" \
		$(if $(call given,TEACHER),--build-arg $(call setting,TEACHER,TEACHER)) .

bench: .venv/.installed-dev
	$(BIN)/python benchmarks/speed.py $(SOURCE) $(call given,ARGS)
