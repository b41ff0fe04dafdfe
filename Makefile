# Every target does its own set-up on Debian 12, as root. See docs/development/testing.md.
export PATH := $(PATH):$(HOME)/.cargo/bin:/usr/sbin:/sbin
export NEUTRON ?= /opt/neutron
export AGENT ?= $(CURDIR)/target/release/neutron-ovn-vpn-agent

IN_USER_SPACE = not (kernel or shipping or release or peers or failover or versions or brokers)
LEGACY_IN_GUEST = $(patsubst %,scenarios/test_%.py,l3_takeover l3_nat kernel replacement redundancy billing)

define QUORUM_QUEUES
rabbit_quorum_queue = true
rabbit_transient_quorum_queue = true
endef
export QUORUM_QUEUES

.NOTPARALLEL:
.PHONY: build demo test test-rust test-contract test-lab test-slow test-kernel test-peers test-release test-shipping
.PHONY: test-legacy test-legacy-quick test-versions bench-l3 bench-traffic
.PHONY: test-failover deb rpm static chaos fuzz bench bench-failover bench-sandbox scale scale-agents churn lint advisories

build:
	tests/lab/setup rust
	cargo build --release --locked

demo: build
	tests/lab/with-lab python demo.py

test: test-rust test-contract test-lab test-legacy-quick

test-rust:
	tests/lab/setup rust lab test
	cargo test --locked

test-contract:
	tests/lab/setup rust contract
	tests/contract/run

test-lab: build
	tests/lab/setup lab test
	LABS=$${LABS:-2} tests/lab/check $(ARGS)

test-legacy-quick: build
	LEGACY=1 tests/lab/check -m "quick and not slow"

test-legacy: build
	tests/lab/setup lab legacy test kernel debian13
	LEGACY=1 LABS=$${LABS:-2} tests/lab/check -m "$(IN_USER_SPACE) and (legacy or not slow)" $(ARGS)
	LEGACY=1 KERNEL=1 tests/lab/check $(LEGACY_IN_GUEST) -m kernel $(ARGS)

test-slow: build
	tests/lab/setup lab test debian13
	cargo test --locked --tests -- --ignored --skip contract::
	LABS=$${LABS:-2} tests/lab/check -m slow $(ARGS)

test-kernel: build
	tests/lab/setup lab test kernel debian13
	KERNEL=1 tests/lab/check -m "kernel and not versions" $(ARGS)
	KERNEL=1 DRIVER=libreswan tests/lab/check scenarios/test_kernel.py -m kernel $(ARGS)
	KERNEL=1 DRIVER=starter tests/lab/check scenarios/test_kernel.py -m kernel $(ARGS)

test-versions: build
	tests/lab/setup lab test kernel apparmor unstable shipping
	tests/lab/check -m "versions and not kernel" $(ARGS)
	KERNEL=1 tests/lab/check -m "versions and kernel" $(ARGS)
	static=$$(packaging/build-static x86_64) && AGENT=$$static SUITE=debian11 tests/lab/check -m core $(ARGS)
	SUITE=unstable tests/lab/check -m core $(ARGS)
	SUITE=unstable BROKERS=3 RABBIT_OPTIONS="$$QUORUM_QUEUES" tests/lab/check -m brokers $(ARGS)
	OPENSTACK=2024.1 tests/lab/check -m "core or older_neutron" $(ARGS)
	OPENSTACK=2025.1 tests/lab/check -m core $(ARGS)
	OPENSTACK=2026.1 tests/lab/check -m core $(ARGS)
	tests/lab/check -m core $(ARGS)

test-peers: build
	tests/lab/setup lab kernel peers
	KERNEL=1 tests/lab/check -m peers $(ARGS)

test-failover: build
	tests/lab/setup lab test keystone
	CHASSIS=3 tests/lab/check -m failover $(ARGS)

test-release: build
	tests/lab/setup lint lab test kernel
	tests/release/check-api
	xargs -n 1 tests/release/build <tests/release/commits
	CHASSIS=1 tests/lab/check scenarios/test_upgrade.py -m release $(ARGS)
	KERNEL=1 tests/lab/check scenarios/test_upgrade.py -m release $(ARGS)

test-shipping: AGENT = $(CURDIR)/target/shipping/bin/neutron-ovn-vpn-agent
test-shipping:
	tests/lab/setup rust lab deb rpm shipping aarch64 arm64 debian11
	tests/packaging/build
	tests/lab/check -m shipping -rfEP -k "not real_systemd and not real_kernel" $(ARGS)
	KERNEL=1 tests/lab/check -m shipping -k "real_systemd or real_kernel" $(ARGS)

deb: build
	tests/lab/setup deb
	packaging/build-deb target/release/neutron-ovn-vpn-agent target/deb

rpm: build
	tests/lab/setup rpm
	packaging/build-rpm target/release/neutron-ovn-vpn-agent target/rpm

static:
	tests/lab/setup rust shipping aarch64
	packaging/build-static x86_64
	packaging/build-static aarch64

chaos: build
	tests/lab/with-lab python chaos.py $(ARGS)

bench: build bench-failover
	tests/lab/with-lab python bench.py $(or $(ARGS),ours=$(AGENT) python=python)

bench-failover: build
	CHASSIS=3 tests/lab/with-lab python bench_failover.py $(if $(filter $@,$(MAKECMDGOALS)),$(ARGS))

bench-l3: build
	LEGACY=1 CHASSIS=2 tests/lab/with-lab python bench_l3.py $(ARGS)

bench-traffic: build
	tests/lab/setup traffic
	KERNEL=1 RK_COUNT=1 RK_CPUS=1 PATIENCE=900 tests/lab/with-lab python bench_traffic.py $(ARGS)

bench-sandbox: build
	tests/lab/with-lab python bench_sandbox.py $(ARGS)

scale: build
	tests/lab/setup lab plot
	CHASSIS=2 tests/lab/with-lab python -m scale.measure $(CURDIR)/target/scale.json $(ARGS)
	$(NEUTRON)/bin/python tests/lab/scale/plot.py target/scale.json target/scale.svg

scale-agents: build
	tests/lab/with-lab python -m scale.many_agents $(ARGS)

churn: build
	tests/lab/with-lab python -m scale.churn $(ARGS)

fuzz:
	fuzz/run $(ARGS)

lint:
	tests/lab/setup rust lint
	cargo fmt --check
	cargo clippy --locked --all-targets -- -D warnings
	.ci/cargo-tool deny --locked check bans licenses sources
	$(NEUTRON)/bin/ruff check
	$(NEUTRON)/bin/ruff format --check
	git ls-files -z --cached --others --exclude-standard \
	    | xargs -0 awk '/^#!.*[\/ ](ba|da)?sh( |$$)/ { print FILENAME } { nextfile }' \
	    | xargs -d '\n' shellcheck --external-sources

advisories:
	tests/lab/setup rust
	.ci/cargo-tool deny --locked check advisories
