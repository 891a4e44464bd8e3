package rabbitmq_test

import "testing"

func TestWorkers(t *testing.T) {
	t.Parallel()
	targetOf(kinds["quorum"]).Workers(t)
}
