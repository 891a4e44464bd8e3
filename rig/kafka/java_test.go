package kafka_test

import (
	"context"
	"fmt"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/verify/history"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
)

const (
	javaAssignor = "partition.assignment.strategy=org.apache.kafka.clients.consumer."
	loadKeys     = 24
)

// load publishes to each of six partitions until it is stopped.
func (tp *topic) load() (stop func() map[string]int) {
	ctx, cancel := context.WithCancel(context.Background())
	published := map[string]int{}
	var loop sync.WaitGroup
	loop.Go(func() {
		for seq := 0; pause.For(ctx, time.Duration(harness.Scaled(25, 200))*time.Millisecond); seq++ {
			var records []*kgo.Record
			for k := range loadKeys {
				key := fmt.Sprint("k", k)
				records = append(records, tp.records(int32(k%6), key, seq, seq+1)...)
				published[key] = seq + 1
			}
			if err := tp.client.ProduceSync(context.Background(), records...).FirstErr(); err != nil {
				tp.t.Error(err)
			}
		}
	})
	stop = func() map[string]int {
		cancel()
		loop.Wait()
		return published
	}
	tp.t.Cleanup(func() { stop() })
	return stop
}

func TestJavaConsumersAreSwappedAndPutBack(t *testing.T) {
	t.Parallel()
	const quick = "heartbeat.interval.ms=500"
	for name, c := range map[string]struct{ java, weir []string }{
		"cooperative-sticky": {java: []string{quick, javaAssignor + "CooperativeStickyAssignor"}},
		"Java's default":     {java: []string{quick}},
		"range":              {java: []string{quick, javaAssignor + "RangeAssignor"}, weir: []string{"--assignor", "range"}},
		"the newer protocol": {java: []string{"group.protocol=consumer"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			swap(t, c.java, c.weir)
		})
	}
}

func swap(t *testing.T, settings, flags []string) {
	tp := newTopic(t, 6)
	// A key that is slow for weir leaves finished messages beyond each commit.
	service := harness.Serve(t, func(ctx context.Context, m history.Message) int {
		if m.Key == "k0" {
			pause.For(ctx, 10*time.Millisecond)
		}
		return http.StatusOK
	})
	cmd := exec.Command(harness.Own(t, "RIG_CONTROL"), slices.Concat([]string{"consume", service.URL, tp.name, "bootstrap.servers=" + hosts(), "group.id=" + tp.name}, settings)...)
	orders, err := cmd.StdinPipe()
	testkit.Must(t, err)
	java := harness.Start(t, cmd)
	t.Cleanup(func() {
		_ = orders.Close()
		java.Wait(t)
	})
	stopLoad := tp.load()

	working := map[string]*harness.Process{}
	settle := func() {
		t.Helper()
		since := service.Now()
		testkit.Wait(t, fmt.Sprint("all to work: ", working), func() bool {
			members := map[string]bool{}
			keys := map[string]bool{}
			for _, a := range service.Since(since) {
				members[a.Member] = working[a.Member] != nil
				keys[a.Key] = true
			}
			for name := range working {
				if !members[name] {
					return false
				}
			}
			return len(keys) == loadKeys
		})
	}
	start := func(name string) {
		working[name] = java
		if strings.HasPrefix(name, "weir") {
			working[name] = target.Run(t, tp.name, append([]string{"--http", service.URL + name}, flags...)...)
			return
		}
		_, err := fmt.Fprintln(orders, "start", name)
		testkit.Must(t, err)
	}
	stop := func(name string) {
		if p := working[name]; p != java {
			p.Stop(t)
			testkit.Equal(t, "it took the group for new", p.Log.Has("NEW GROUP"), false)
		} else {
			_, err := fmt.Fprintln(orders, "stop", name)
			testkit.Must(t, err)
			java.Await(t, "closed "+name)
		}
		delete(working, name)
	}
	for _, n := range "123" {
		start("java" + string(n))
	}
	settle()
	for _, step := range [][2]string{{"java", "weir"}, {"weir", "again"}} {
		for _, n := range "123" {
			stop(step[0] + string(n))
			start(step[1] + string(n))
			settle()
		}
	}

	h := history.History{Published: stopLoad()}
	total := 0
	for _, n := range h.Published {
		total += n
	}
	testkit.Wait(t, "the last messages", func() bool { return service.Done() == total })
	h.Attempts = service.Attempts()
	testkit.Must(t, h.NoLoss(), h.KeyOrder(), h.NoOverlap())
	t.Logf("%d messages, %d repeats", total, len(h.Attempts)-total)
}
