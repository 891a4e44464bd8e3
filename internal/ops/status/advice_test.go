package status_test

import (
	"context"
	"fmt"
	"math"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/ops/status"
	"github.com/weir/weir/internal/verify/testkit"
)

// allows returns a handler that takes n messages in each second, and answers the others with refusal.
func allows(n int, refusal error) weir.Handler {
	var mu sync.Mutex
	calls := map[int64]int{}
	return func(context.Context, *weir.Message) error {
		mu.Lock()
		defer mu.Unlock()
		second := time.Now().Unix()
		calls[second]++
		if calls[second] > n {
			return refusal
		}
		return nil
	}
}

func wantNoText(t *testing.T, s *status.Status, text string) {
	t.Helper()
	if strings.Contains(s.Text(), text) {
		t.Fatalf("it says %q:\n%s", text, s.Text())
	}
}

func TestServiceThatRefusesAPartIsNamedAsTheLimit(t *testing.T) {
	for _, groupRate := range []float64{50, 0} {
		onLog(t, fmt.Sprint("group rate ", groupRate), func(t *testing.T, b *faultyBroker) {
			b.publish(9000)
			b.start(weir.Config{GroupRate: groupRate, Handler: allows(30, weir.Throttled(time.Second))})
			time.Sleep(30 * time.Second)
			s := b.lookOnce()
			expect(t, s, "falling behind/throttled", "429")
			wantNoText(t, &s, "Raise --group-rate")
			testkit.Equal(t, "would help", s.WouldHelp, status.Remedies{})
		})
	}
}

func TestGroupRateIsNotBlamedForAttemptsThatFail(t *testing.T) {
	onLog(t, "", func(t *testing.T, b *faultyBroker) {
		b.publish(9000)
		b.start(weir.Config{GroupRate: 20, Handler: allows(10, weir.Postpone(time.Second))})
		time.Sleep(30 * time.Second)
		s := b.lookOnce()
		wantNoText(t, &s, "Raise --group-rate")
		testkit.Contains(t, s.Text(), "finishes only")
	})
}

func TestOutageSaysWhenWeirTriesNext(t *testing.T) {
	for _, noParking := range []bool{false, true} {
		onLog(t, fmt.Sprint("no parking ", noParking), func(t *testing.T, b *faultyBroker) {
			b.publishEach(40, func(i int) string { return fmt.Sprint("bad", i) })
			b.start(weir.Config{Handler: badKeysGet(weir.Postpone(2 * time.Hour)), NoParking: noParking})
			time.Sleep(30 * time.Second)
			s := b.lookOnce()
			expect(t, s, "outage/outage", "the next retry is due in 119 minutes")
			testkit.Contains(t, s.Findings[0].Advice, "weir keys retry")
			wantNoText(t, &s, "keeps trying")
		})
	}
}

func TestTenantThatNoMessageHasIsMentioned(t *testing.T) {
	onLog(t, "", func(t *testing.T, b *faultyBroker) {
		tenant, err := weir.ParseField("header:tenant")
		testkit.Must(t, err)
		b.publish(200)
		b.start(weir.Config{Handler: takes(time.Millisecond), Tenant: tenant})
		time.Sleep(10 * time.Second)
		expect(t, b.lookOnce(), "healthy/no-tenant", "--tenant")

		b.publishEach(1, func(int) string { return "acme-1" })
		time.Sleep(10 * time.Second)
		expect(t, b.lookOnce(), "healthy/", "nothing is waiting")
	})
}

func TestHeldKeyIsToldWhatHappensNext(t *testing.T) {
	for name, c := range map[string]struct {
		err        error
		want, lack string
	}{
		"after its attempts":  {errRefused, "every 2 s", "--body"},
		"a permanent failure": {weir.Permanent(errRefused), "weir keys retry bad --body FILE", "every 2 s"},
	} {
		for _, noParking := range []bool{false, true} {
			onLog(t, fmt.Sprint(name, ", no parking ", noParking), func(t *testing.T, b *faultyBroker) {
				b.publishEach(2, func(int) string { return "bad" })
				b.start(weir.Config{Handler: badKeysGet(c.err), Attempts: 2, OnExhausted: weir.ExhaustedHold, NoParking: noParking})
				time.Sleep(time.Minute)
				s := b.lookOnce()
				testkit.Contains(t, s.Findings[0].Advice, c.want)
				wantNoText(t, &s, c.lack)
				wantNoText(t, &s, "next attempt")
			})
		}
	}
}

func TestTimeToDrainSetsWaitingKeysApart(t *testing.T) {
	onLog(t, "", func(t *testing.T, b *faultyBroker) {
		b.publishEach(1, func(int) string { return "bad" })
		b.publish(8000)
		b.start(weir.Config{Handler: badKeysGet(weir.Postpone(2 * time.Hour)), Concurrency: 1})
		time.Sleep(20 * time.Second)
		expect(t, b.lookOnce(), "degraded/postponed-key", " seconds, apart from the keys that wait")
		time.Sleep(time.Minute)
		expect(t, b.lookOnce(), "degraded/postponed-key", "depends on the keys that wait")
	})
}

func TestRatesCoverTheSameTime(t *testing.T) {
	onLog(t, "", func(t *testing.T, b *faultyBroker) {
		b.trickle()
		b.start(weir.Config{Handler: takes(100 * time.Millisecond), Concurrency: 10})
		m := b.monitor()
		time.AfterFunc(15*time.Second, func() { b.publish(300) })
		watch(t, m, 24*time.Second, func(*status.Status) {})
		watch(t, m, 10*time.Second, func(s *status.Status) {
			if math.Abs(*s.Arrivals-*s.Completions) > 2 {
				t.Fatalf("the burst is over, and yet\n%s", s.Text())
			}
		})
	})
}
