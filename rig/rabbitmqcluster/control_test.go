package rabbitmqcluster_test

import (
	"context"
	"net/http"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weir/weir/internal/verify/history"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
	"github.com/weir/weir/rig/scenario"
)

// The group is made on node 1, so that leads its streams, locks and dead letters.
func TestAGroupIsSteeredAndSeenWithANodeDown(t *testing.T) {
	queue, lone := newQueue(t), declare(t, 1, amqp.Table{"x-queue-type": "classic"})
	service := harness.Serve(t, func(_ context.Context, m history.Message) int {
		if m.Key == "bad" {
			return http.StatusUnprocessableEntity
		}
		return http.StatusOK
	})
	run := func() *harness.Process {
		return harness.Weir(t, "run", "--queue", queue, "--key", "json:key", "--http", service.URL, "--admin", "127.0.0.1:0")
	}
	weir := func(args ...string) string {
		p := harness.Weir(t, append(args, "--queue", queue)...)
		p.Wait(t)
		return p.Log.String()
	}
	member := run()
	harness.Publish(t, []string{`{"key":"bad"}`}, "--queue", queue)
	member.Await(t, "dead letter stored")
	member.AwaitAdmin(t, "/metrics", http.StatusOK, `verdict="alive"} 1`)
	testkit.Contains(t, weir("pause"), "confirmed by 1 member")
	harness.Publish(t, []string{`{"key":"good"}`}, "--queue", queue)

	member.Stop(t)
	scenario.Node(t, "kill", 1)
	defer scenario.Node(t, "start", 1)
	member = run()
	member.Await(t, "this member has the queue")
	testkit.Wait(t, "the status to show the pause", func() bool { return strings.HasPrefix(weir("status"), "PAUSED") })
	testkit.Equal(t, "messages that were handled in the pause", service.Done(), 0)
	testkit.Contains(t, weir("dlq", "list"), "1 dead letter")

	// A classic queue goes down with its node, and the rest is still shown.
	testkit.Contains(t, weir("status", "--group", queue, "--queue", lone), lone+`" does not answer`, "1 message waits")
	testkit.Contains(t, weir("resume"), "confirmed by 1 member")
	testkit.Wait(t, "the message", func() bool { return service.Done() == 1 })
}
