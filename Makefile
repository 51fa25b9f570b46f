# docs/building.md describes the targets and variables. The scripts read the variables from the
# environment, where make also puts those of its command line.

SERVER_VERSIONS ?= 15 18

TEST_BUILD := scripts/with-server.sh test
RELEASE_BUILD := scripts/with-server.sh release
PLOTTING := $(RELEASE_BUILD) -r bench/requirements.txt
SUITE := OLD_PG_CONFIG= $(TEST_BUILD) python3 -m harness.suites
PYTEST := $(TEST_BUILD) -r tests/cluster/requirements.txt python3 -m pytest

# Suites that ran side by side would compete for the cores and for the cache.
.NOTPARALLEL:
.PHONY: all install uninstall clean package demo bench lint soak test test-unit test-regress \
	test-isolation test-readme test-model test-cluster test-server test-mutations test-package \
	bench-shapes bench-instructions bench-optimisations bench-report dev test-dev test-upgrade \
	test-valgrind bench-search bench-documents package-rpm package-pgxn package-image \
	test-package-sources test-package-image test-neighbours test-alerts bench-backfill

all:
	@scripts/build.sh

dev:
	@scripts/dev.sh

install:
	@scripts/install.sh

uninstall:
	@scripts/uninstall.sh

clean:
	rm -rf build dist target tests/model/target

package:
	@scripts/dist.sh deb

package-rpm package-pgxn package-image: package-%:
	@scripts/dist.sh $*

demo:
	@$(RELEASE_BUILD) python3 -m bench.demo $(ARGS)

bench:
	@$(PLOTTING) python3 -m bench $(ARGS)

bench-shapes:
	@$(PLOTTING) python3 -m bench.shapes $(ARGS)

bench-instructions:
	@scripts/with-valgrind.sh $(RELEASE_BUILD) python3 -m bench.instructions $(ARGS)

bench-optimisations:
	@scripts/with-valgrind.sh scripts/with-server.sh switches python3 -m bench.optimisations $(ARGS)

bench-search:
	@scripts/with-valgrind.sh $(RELEASE_BUILD) python3 -m bench.search $(ARGS)

bench-documents:
	@scripts/with-valgrind.sh $(RELEASE_BUILD) python3 -m bench.documents $(ARGS)

bench-backfill:
	@$(RELEASE_BUILD) python3 -m bench.backfill $(ARGS)

bench-report:
	@scripts/bench-report.sh $(ARGS)

lint:
	@scripts/lint.sh

test: test-unit test-regress test-isolation test-readme test-model test-cluster

soak: export WARM_SOAK = 1
soak: test-unit test-model test-cluster test-valgrind

test-unit:
	@scripts/test-unit.sh

test-regress test-isolation test-readme test-model test-mutations: test-%:
	@$(SUITE) $* $(ARGS)

# Each test has servers of its own, and mostly waits for them.
test-cluster:
	@$(PYTEST) --numprocesses=3 --dist=loadfile $(ARGS)

test-upgrade:
	@WARM_RELEASED=$$(scripts/released-build.sh) && export WARM_RELEASED && OLD_PG_CONFIG= \
		$(PYTEST) tests/cluster/upgrade $(ARGS)

test-dev:
	@scripts/test-dev.sh

test-valgrind:
	@OLD_PG_CONFIG= scripts/with-valgrind.sh $(TEST_BUILD) python3 -m harness.suites valgrind $(ARGS)

test-server:
	@OLD_PG_CONFIG= scripts/test-server.sh $(SERVER_VERSIONS)

test-package:
	@scripts/test-package.sh binaries

test-package-sources:
	@scripts/test-package.sh sources

test-package-image:
	@scripts/test-package.sh image $(ARGS)

test-neighbours:
	@scripts/test-neighbours.sh $(ARGS)

test-alerts:
	@scripts/test-alerts.sh
