package scenario

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/verify/history"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
)

// The targets of a topic pattern. Times are judged only at full size.
const (
	patternMemory = 200e6
	newTopicDelay = 10 * time.Second
)

// tenantTopics are the topics of one pattern, each of one partition. An event's key begins with its tenant's number.
type tenantTopics struct {
	t         *testing.T
	broker    broker.Broker
	group     string
	published map[string]int
	total     int
}

func (s *tenantTopics) name(tenant int) string { return fmt.Sprint(s.group, "-", tenant) }

// add creates the topics of some tenants, each with so many events of 1 kB on four keys, or on more for a flood.
func (s *tenantTopics) add(from, to, events int) {
	var creating errgroup.Group
	creating.SetLimit(8)
	for tenant := from; tenant < to; tenant++ {
		var msgs []broker.Message
		for i := range events {
			key := fmt.Sprint(tenant, "-", i%max(4, events/100))
			m := testkit.Event(key, s.published[key])
			m.Value = append(m.Value, strings.Repeat(" ", 1000)...)
			msgs = append(msgs, m)
			s.published[key]++
		}
		s.total += events
		creating.Go(func() error {
			if err := s.broker.Ensure(s.t.Context(), broker.Destination{Name: s.name(tenant), Partitions: 1}); err != nil {
				return err
			}
			return s.broker.Publish(s.t.Context(), s.name(tenant), msgs)
		})
	}
	testkit.Must(s.t, creating.Wait())
}

// ownTopics returns the topics that weir has created for the group.
func (s *tenantTopics) ownTopics(tenants int) []string {
	all, err := s.broker.(broker.TopicLister).ListTopics(context.Background())
	testkit.Must(s.t, err)
	for tenant := range tenants {
		all = slices.DeleteFunc(all, func(name string) bool { return name == s.name(tenant) })
	}
	return slices.DeleteFunc(all, func(name string) bool { return !strings.HasPrefix(name, s.group) })
}

// Pattern runs so many tenants' topics from one pattern. The first tenant has a flood, and a fifth of the topics are
// made while the member runs. It then uses each of the tools on the group.
func Pattern(t *testing.T, tenants int) {
	if !isFullSize() {
		t.Parallel()
	}
	s := &tenantTopics{t: t, broker: harness.Open(t, harness.URL()), group: testkit.Name(), published: map[string]int{}}
	t.Cleanup(func() { removeAll(s.broker, s.group) })
	early, events, flood := tenants-tenants/5, harness.Scaled(200, 8), harness.Scaled(100_000, 3000)
	s.add(0, 1, flood)
	s.add(1, early, events)

	bad := history.Message{Key: "1-0", Seq: s.published["1-0"] - 1}
	var mended atomic.Bool
	service := harness.Serve(t, func(ctx context.Context, m history.Message) int {
		if m == bad && !mended.Load() {
			return http.StatusUnprocessableEntity
		}
		pause.For(ctx, 5*time.Millisecond)
		return http.StatusOK
	})
	groupFlags := []string{"--group", s.group}
	patternFlags := append([]string{"--topic-pattern", s.group + ".*"}, groupFlags...)
	weir := func(command string, flags []string) string {
		return harness.Run(t, "", harness.Binary(), append(strings.Fields(command), flags...)...)
	}
	weir("setup", patternFlags)
	member := harness.Weir(t, append([]string{"run", "--admin", "127.0.0.1:0", "--admin-token", dashboardToken, "--http", service.URL, "--concurrency", fmt.Sprint(harness.Scaled(64, 4))}, patternFlags...)...)
	member.Await(t, "msg=ready")

	// Some topics are made while all have a backlog, and wait their turn. The one that is timed comes when only the flood is left.
	s.add(early, tenants-1, events)
	testkit.WaitUpTo(t, parkingPatience(), "the late topics", func() bool {
		return service.Succeeded(history.Message{Key: fmt.Sprint(tenants-2, "-3"), Seq: events/4 - 1})
	})
	s.add(tenants-1, tenants, events)
	made := time.Now()
	testkit.WaitUpTo(t, parkingPatience(), "the last topic", func() bool { return service.Succeeded(history.Message{Key: fmt.Sprint(tenants-1, "-0")}) })
	delay := time.Since(made)
	awaitDone(t, "all but the bad message", service, s.total-1)

	testkit.Wait(t, "the dead letter", func() bool { return member.Metric(t, "weir_dead_letters_total") == 1 })
	testkit.Contains(t, weir("dlq list", groupFlags), "1-0")
	testkit.Contains(t, askDashboard(t, member, http.MethodPost, "letters"), s.name(1))
	testkit.Contains(t, askDashboard(t, member, http.MethodGet, "status"), s.name(tenants-1))
	mended.Store(true)
	weir("dlq replay --yes", groupFlags)
	awaitDone(t, "the replay", service, s.total)
	h := history.History{Published: s.published, Attempts: service.Attempts()}
	testkit.Must(t, h.NoLoss(), h.KeyOrder(), h.NoOverlap(), h.NoRepeats())

	asked := time.Now()
	testkit.Contains(t, weir("status", groupFlags), "on /"+s.group+".*/")
	statusTook := time.Since(asked)
	testkit.Contains(t, weir("doctor", groupFlags), fmt.Sprint("matches ", tenants, " topics"))
	weir("keys list", groupFlags)
	_, metrics := member.Admin(t, "/metrics")
	testkit.Equal(t, "the metrics name a tenant's topic", strings.Contains(metrics, `topic="`+s.group), false)
	peak := member.PeakMemory()
	member.Stop(t)
	testkit.Contains(t, weir("seek --to earliest --yes", patternFlags), "--topic "+s.name(tenants-1)+" ")

	own := s.ownTopics(tenants)
	floodFirst := floodAhead(service.Attempts(), early)
	t.Logf("%d topics and %d messages in %d MB; a new topic began after %.1f s; %d of the flood's %d ran before the other first topics were done; status took %.1f s; %d lines of metrics; weir's topics: %v",
		tenants, s.total, peak/1e6, delay.Seconds(), floodFirst, flood, statusTook.Seconds(), strings.Count(metrics, "\n"), own)
	if peak > patternMemory || len(own) > 8 || isFullSize() && (delay > newTopicDelay || floodFirst > flood/2) {
		t.Error("that misses a target")
	}
}

const dashboardToken = "a-token-for-this-test"

// askDashboard returns what a member's dashboard answers to a call of its page.
func askDashboard(t *testing.T, member *harness.Process, method, call string) string {
	address := member.Await(t, `admin pages" address=(\S+)`)
	req, err := http.NewRequestWithContext(t.Context(), method, "http://"+address+"/api/"+call, strings.NewReader("{}"))
	testkit.Must(t, err)
	req.Header.Set("Authorization", "Bearer "+dashboardToken)
	req.Header.Set("Content-Type", "application/json")
	resp, err := http.DefaultClient.Do(req)
	testkit.Must(t, err)
	text, err := io.ReadAll(resp.Body)
	testkit.Must(t, err, resp.Body.Close())
	return string(text)
}

// floodAhead counts the attempts at the first tenant's messages before the last at those of the other early tenants.
func floodAhead(attempts []history.Attempt, early int) (ahead int) {
	seen := map[history.Message]bool{}
	flood := 0
	for _, a := range attempts {
		var tenant int
		_, _ = fmt.Sscanf(a.Key, "%d-", &tenant) // each key has that form
		if tenant == 0 {
			flood++
		} else if tenant < early && !seen[a.Message] { // the replay comes after all
			seen[a.Message] = true
			ahead = flood
		}
	}
	return ahead
}

// removeAll removes every topic whose name begins with a group's, unless the server is about to go anyway.
func removeAll(b broker.Broker, group string) {
	if harness.IsOwn() {
		return
	}
	all, _ := b.(broker.TopicLister).ListTopics(context.Background()) // what is left does no harm
	for _, name := range all {
		if strings.HasPrefix(name, group) {
			_ = b.(ops.Remover).Remove(context.Background(), name, group)
		}
	}
}
