package main

import (
	"slices"
	"testing"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/kafka"
	"github.com/weir/weir/internal/verify/embedded"
	"github.com/weir/weir/internal/verify/testkit"
)

func TestSkipInvalidAsksFirstAndThenEndsAHold(t *testing.T) {
	server, err := embedded.Start()
	testkit.Must(t, err)
	defer server.Close()
	b, err := kafka.Open(server.URL)
	testkit.Must(t, err)
	defer func() { testkit.Must(t, b.Close()) }()
	bad := broker.Message{Value: testkit.Encoded(testkit.UnknownSchema, "{}")}
	testkit.Must(t, b.Ensure(t.Context(), broker.Destination{Name: "t", Partitions: 1}), b.Publish(t.Context(), "t", slices.Repeat([]broker.Message{bad}, 5)))
	m := testkit.Start(t, weir.Config{Broker: b, Topics: []string{"t"}, Group: "g", Decoder: new(testkit.Decoder), Handler: testkit.Succeed})
	defer m.Stop()

	command := "skip --invalid --group g --broker " + server.URL
	var code int
	var out string
	testkit.Wait(t, "the hold", func() bool {
		code, out = call(t.Context(), "", command)
		return code == 0
	})
	testkit.Contains(t, out, "holds the messages of t: cannot be decoded: the registry has no schema 99", "Nothing was changed")
	testkit.Equal(t, "dead letters without --yes", m.DeadLetters(), 0)

	code, _ = call(t.Context(), "", command+" --key a")
	testkit.Equal(t, "exit code with --key", code, exitUsage)
	code, out = call(t.Context(), "", command+" --yes")
	testkit.Equal(t, out, code, 0)
	testkit.Wait(t, "the dead letters", func() bool { return m.DeadLetters() == 5 })
}
