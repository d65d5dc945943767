# Each target sets up what it needs in $(VENV).
PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
export ORT_DISABLE_TELEMETRY := 1
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m uv pip install --quiet --system-certs --compile-bytecode --python $(BIN)/python

DATA ?= ../shared/data
UD ?= $(DATA)/ud
EWT ?= $(UD)/UD_English-EWT
TEXTS ?= $(DATA)/text/en
# en-fast is distilled on every n-th document of these sources, and is timed on the others.
DISTILLATION_SOURCES := stackexchange:2 reddit-goemotions:1 masc:1 wikipedia-gap:1 blog-18f:3 blog-cc:1 \
	speeches-sotu:3 oanc-government:5 oanc-nonfiction:2 oanc-biomed:5
HELD_OUT_SOURCES := oanc-travel oanc-plos news-ntrex wikipedia-xquad
SPLITS := --train $(EWT)/en_ewt-ud-train.conllu* --dev $(EWT)/en_ewt-ud-dev.conllu*
CONDA := micromamba create --quiet --yes --channel conda-forge --prefix

.PHONY: demo test lint peers benchmark grid en-fast en-accurate multi check-gpu check-dataflow setup link

demo: $(VENV)/.run link
	$(BIN)/python examples/demo.py

test: setup
	$(BIN)/python -m pytest $(TESTS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The servers and engines that some tests run against. Needs micromamba, Java 25 and Maven.
peers: .peers/seaweedfs .peers/beam-spark/job-server.jar

benchmark: setup .peers/spacy
	$(BIN)/python benchmarks/against_spacy.py $(HELD_OUT_SOURCES:%=$(TEXTS)/%.jsonl.gz) \
		--spacy-python .peers/spacy/bin/python --rounds 2 --gold $(EWT)/en_ewt-ud-test.conllu* --chart docs/accuracy-and-speed.svg

grid: setup .peers/spacy
	$(BIN)/python benchmarks/grid.py $(DATA)

multi: setup
	$(BIN)/combo-beam train $@ --output build/$@ --max-minutes 70 \
		--train '$(UD)/*/*-train.conllu*' --train '$(UD)/*/r2.*/*-train.conllu*' --dev '$(UD)/*/*-dev.conllu*' \
		--set licence=CC-BY-SA-4.0 --set 'credits=["42 Universal Dependencies treebanks (CC BY-SA or CC BY), as NOTICE lists them", "FacebookAI/xlm-roberta-base (MIT)"]'
	mv build/$@/* model/weights/$@/

en-accurate: setup
	$(BIN)/combo-beam train $@ --output build/$@ $(SPLITS)
	mv build/$@/* model/weights/$@/

en-fast: setup | build/distillation-text
	$(BIN)/combo-beam distill build/distillation-text --recipe $@ --output build/$@ --max-minutes 65 $(SPLITS)
	mv build/$@/* model/weights/$@/

build/distillation-text:
	mkdir -p $@.partial
	for source in $(DISTILLATION_SOURCES); do \
		gzip -dc $(TEXTS)/$${source%:*}.jsonl.gz | awk "NR % $${source#*:} == 0" > $@.partial/$${source%:*}.jsonl; \
		test -s $@.partial/$${source%:*}.jsonl || exit 1; \
	done
	mv $@.partial $@

check-gpu: setup
	$(BIN)/combo-beam parse --device cuda "This machine has a GPU."
	$(BIN)/python -m pytest tests/model/test_cuda.py

check-dataflow: setup
	$(BIN)/python deploy/dataflow/check.py --folder=$(FOLDER) --device=$(or $(DEVICE),cpu) \
		--project=$(PROJECT) --region=$(REGION) --max_num_workers=1 \
		$(if $(IMAGE),--sdk_container_image=$(IMAGE),--setup_file=./setup.py)

.peers/seaweedfs:
	$(CONDA) "$(CURDIR)/$@" seaweedfs

.peers/spacy:
	$(CONDA) "$(CURDIR)/$@" python=3.11 spacy=3.8 spacy-model-en_core_web_sm click

.peers/beam-spark/job-server.jar: deploy/spark/pom.xml | $(VENV)/.dev
	$(BIN)/python deploy/spark/build_job_server.py $(@D)

setup: $(VENV)/.dev link

# The package is a tree of links to the checkout's files, so new files need linking in.
link: $(VENV)/.run
	$(BIN)/python -m pip install --quiet --no-deps --no-build-isolation --editable . \
		--config-settings editable_mode=strict
	$(BIN)/python -m compileall -q build/__editable__*

$(VENV)/.run: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet uv
	$(INSTALL) --requirements pyproject.toml "setuptools>=84.2"
	touch $@

$(VENV)/.dev: $(VENV)/.run
	$(INSTALL) --requirements pyproject.toml --extra dev
	touch $@
