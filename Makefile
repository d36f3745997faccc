PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
EXTRAS := .venv/installed-extras

# One or two files for each part, with no browser, model, Prefect or long history.
QUICK := tests/chunk tests/docs tests/released tests/cli/test_config.py tests/embed/test_bm25.py \
	$(filter-out %/test_ocr.py %/test_unstructured.py,$(wildcard tests/parse/test_*.py)) \
	tests/index/test_access.py tests/index/test_faults.py tests/index/test_incremental.py \
	tests/ledger/test_schema.py tests/search/test_search.py tests/store/test_contract.py \
	tests/http/test_tokens.py tests/http/test_webhooks.py

.PHONY: demo quick test lint install extras

demo: $(INSTALLED)
	$(BIN)/ragline sync data/sample
	$(BIN)/ragline search "How many days of annual leave do I get?" --top-k 2
	$(BIN)/ragline search "nghi phep nam" --top-k 1

quick: $(INSTALLED)
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -q -n auto --maxprocesses 4 -k "not postgresql" $(QUICK)

test: $(EXTRAS)
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --constraint constraints.txt --editable ".[dev]"
	touch $@

extras: $(EXTRAS)

# unstructured does not install on every Python. The tests skip what is missing, unless CI is set.
# unstructured-inference's own dependencies serve only layout models, and would bring torchvision.
$(EXTRAS): $(INSTALLED)
	-$(BIN)/python -m pip install --constraint constraints.txt --editable ".[dev,unstructured]" \
		&& $(BIN)/python -m pip install --no-deps "unstructured-inference>=1.6.14,<1.7" && touch $@
