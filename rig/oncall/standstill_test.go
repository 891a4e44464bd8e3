// These tests run the weir command on the embedded broker, so they need no server:
//
//	go test -C rig ./oncall
package oncall_test

import (
	"io"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/internal/verify/embedded"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
)

// A group has a broker of its own, and a topic in which five messages wait.
type group struct {
	t      *testing.T
	weir   string
	server *embedded.Kafka
}

func newGroup(t *testing.T, weir string) group {
	server, err := embedded.Start()
	testkit.Must(t, err)
	t.Cleanup(server.Close)
	harness.Run(t, strings.Repeat("{\"id\":1}\n", 5), weir, "publish", "--broker", server.URL, "--topic", "orders", "--key", "json:id", "--create")
	return group{t, weir, server}
}

func (g group) start(command string, args ...string) *harness.Process {
	args = append([]string{command, "--broker", g.server.URL, "--group", "billing", "--topic", "orders"}, args...)
	return harness.Start(g.t, exec.Command(g.weir, args...))
}

// status calls it once, and expects the exit code 0.
func (g group) status() string {
	return harness.Run(g.t, "", g.weir, "status", "--broker", g.server.URL, "--group", "billing")
}

// get returns the body of a page.
func get(t *testing.T, url string) string {
	resp, err := http.Get(url)
	testkit.Must(t, err)
	body, err := io.ReadAll(resp.Body)
	testkit.Must(t, err, resp.Body.Close())
	return string(body)
}

func TestStatusWhileNothingMoves(t *testing.T) {
	weir := harness.Build(t, ".", "./cmd/weir")
	for name, test := range map[string]func(group){
		"all members stand by":        allStandBy,
		"another program holds it":    anotherProgramHoldsIt,
		"the coordinator is too slow": coordinatorHangs,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(newGroup(t, weir))
		})
	}
}

func allStandBy(g group) {
	t := g.t
	lease := "sqlite://" + filepath.Join(t.TempDir(), "lease.db")
	holder := harness.Start(t, exec.Command(g.weir, "lead", "--lease", lease, "--name", "billing", "--", "sleep", "600"))
	holder.Await(t, "msg=leading")
	member := g.start("run", "--lease", lease, "--admin", "127.0.0.1:0", "--", "true")
	member.AwaitAdmin(t, "/metrics", http.StatusOK, `verdict="alive"} 1`)

	watch := g.start("status", "--watch")
	testkit.Contains(t, g.status(), "STUCK: partition", "5 messages wait there: no member has a claim on it", "All members stand by")
	watch.Await(t, "STUCK: partition")
	testkit.Equal(t, "the watch has called it healthy", watch.Log.Has("HEALTHY"), false)

	holder.Stop(t)
	watch.Await(t, "HEALTHY: nothing is waiting")
}

func anotherProgramHoldsIt(g group) {
	t := g.t
	consumer, err := kgo.NewClient(kgo.SeedBrokers(g.server.ListenAddrs()...), kgo.ConsumerGroup("billing"), kgo.ConsumeTopics("orders"), kgo.DisableAutoCommit())
	testkit.Must(t, err)
	defer consumer.Close()
	testkit.Must(t, consumer.PollRecords(t.Context(), 1).Err())

	address := g.start("dashboard", "--listen", "127.0.0.1:0").Await(t, `(http://[^/]+)/`)
	testkit.Contains(t, g.status(), "STUCK: partition", "has stood still for at least", "5 messages wait there")
	testkit.Wait(t, "the dashboard's verdict", func() bool {
		metrics := get(t, address+"/metrics")
		testkit.Equal(t, "the dashboard calls it healthy", strings.Contains(metrics, `verdict="healthy"`), false)
		return strings.Contains(metrics, `weir_group_verdict{cause="no-commits",group="billing",verdict="stuck"} 1`)
	})
}

func coordinatorHangs(g group) {
	t := g.t
	member := g.start("run", "--admin", "127.0.0.1:0", "--", "true")
	member.AwaitAdmin(t, "/metrics", http.StatusOK, `verdict="alive"} 1`)
	testkit.Wait(t, "the work to be done", func() bool { return strings.HasPrefix(g.status(), "HEALTHY: nothing is waiting") })

	// Only the broker's view of the group asks for this, so the member works on.
	g.server.ControlKey(kmsg.DescribeGroups.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		g.server.KeepControl()
		return nil, nil, true
	})
	testkit.Contains(t, g.status(), "UNKNOWN: weir cannot read", "billing, on orders", "default-billing-", "s ago")
}
