.PHONY: test-cluster test-failover

test-cluster: tools ## Run the limit and action tests on a three-node Redis Cluster
	TEST_REDIS=cluster "$(BIN)/python" -m pytest -n 2 --dist loadfile tests/e2e/test_limits.py tests/e2e/test_actions.py $(ARGS)

test-failover: tools ## Fail Redis over, behind one address and with Sentinel, and take its replica away
	"$(BIN)/python" -m pytest -m "" tests/e2e/test_failover.py $(ARGS)
