package services_test

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
	"github.com/weir/weir/rig/scenario"
	"github.com/weir/weir/rig/services"
)

func consume(t *testing.T, msgs []broker.Message, args ...string) *harness.Process {
	topic := scenario.NewTopic(t, 1)
	topic.Publish(msgs...)
	return harness.Weir(t, append([]string{"run", "--topic", topic.Name, "--group", topic.Name, "--admin", "127.0.0.1:0"}, args...)...)
}

func TestNodeClosesEachConnectionSoonAfterItsReply(t *testing.T) {
	t.Parallel()
	msgs, _ := testkit.Events(50, 4)
	weir := consume(t, msgs, "--http", services.StartEcho(t).URL+"/closing", "--concurrency", "8")
	testkit.Wait(t, "200 results", func() bool { return weir.Metric(t, "weir_attempts_total") >= 200 })
	testkit.Equal(t, "failures", weir.Log.Count("handler failed"), 0)
	weir.Stop(t)
	testkit.Equal(t, "a death in the log", weir.Log.Has("died"), false)
}

func TestExpressFailsOneMessageOfABatch(t *testing.T) {
	t.Parallel()
	var msgs []broker.Message
	for i, cents := range []int{5, 6, -1, 7} {
		msgs = append(msgs, broker.Message{Key: fmt.Append(nil, i), Value: fmt.Appendf(nil, `{"cents":%d}`, cents)})
	}
	weir := consume(t, msgs, "--http", services.StartEcho(t).URL+"/batch", "--batch", "4", "--concurrency", "1")
	testkit.Wait(t, "four results", func() bool { return weir.Metric(t, "weir_attempts_total") == 4 })
	testkit.Contains(t, weir.Await(t, `dead letter stored.*\n`), "offset=2", "permanent")
	weir.Stop(t)
	testkit.Equal(t, "dead letters", weir.Log.Count("dead letter stored"), 1)
}

func TestGunicornGetsHeadersWithUnderscores(t *testing.T) {
	t.Parallel()
	cmd := exec.Command("python3", "-m", "gunicorn", "--bind", "127.0.0.1:0", "--no-control-socket", "wsgi")
	cmd.Dir, cmd.Env = "testdata", append(os.Environ(), "PYTHONDONTWRITEBYTECODE=1")
	gunicorn := harness.Start(t, cmd)
	defer gunicorn.Stop(t) // A kill would leave its worker behind.

	headers := []broker.Header{{Name: "tenant_id", Value: []byte("blue")}, {Name: "__TypeId__", Value: []byte("shop.Order")}}
	trace := broker.Header{Name: "stack_trace", Value: []byte(strings.Repeat("x", 10_000))}
	weir := consume(t, []broker.Message{{Headers: headers}, {Headers: append(headers, trace)}}, "--http", gunicorn.Await(t, `Listening at: (\S+) `))
	gunicorn.Await(t, "got blue shop.Order None None\n")
	gunicorn.Await(t, "got blue shop.Order None Header-stack_trace\n")
	weir.Stop(t)
}
