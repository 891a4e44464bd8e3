package kafka_test

import "testing"

func TestWorkers(t *testing.T) {
	t.Parallel()
	target.Workers(t)
}
