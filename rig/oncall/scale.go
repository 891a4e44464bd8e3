package oncall

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/ops/dlq"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
)

// MaxMemory is what a tool may take, however large its group is.
const MaxMemory = 150_000_000

// measure runs a command to its end, and checks its memory.
func measure[T dlq.Listing | dlq.Result](s *Shop, args string) (v T) {
	s.T.Helper()
	began := time.Now()
	p := harness.Weir(s.T, append(strings.Fields(args), "--json", "--topic", s.Topic, "--group", s.Topic)...)
	var peak int64
	testkit.WaitUpTo(s.T, 20*time.Minute, args, func() bool {
		peak = max(peak, p.PeakMemory())
		return p.Exited()
	})
	s.T.Logf("%s took %v and %d MB", args, time.Since(began).Round(10*time.Millisecond), peak/1e6)
	testkit.Equal(s.T, args+": exit code", p.Wait(s.T), 0)
	testkit.Equal(s.T, args+": within its memory", peak < MaxMemory, true)
	testkit.Must(s.T, json.Unmarshal([]byte(p.Await(s.T, `(?m)^(\{.*)$`)), &v))
	return v
}

// ManyDeadLetters lists and replays a million of 256 bytes each, at full size. That is more than a replay sorts in memory.
func (s *Shop) ManyDeadLetters() {
	t := s.T
	b := s.target.Open(t)
	n := harness.Scaled(1_000_000, 20_000)
	destination := b.Traits().DeadLetterName(s.Topic, s.Topic)
	body := []byte(strings.Repeat("x", 256))
	testkit.Must(t, b.Ensure(t.Context(), broker.Destination{Name: destination, DeadLettersOf: s.Topic}))
	var letters []broker.Message
	for i := range n {
		key := fmt.Sprint("k", i%10_000)
		m := broker.Message{Key: []byte(key), Value: body}
		headers := map[string]string{
			broker.HeaderFormat: "1", broker.HeaderReason: "exhausted", broker.HeaderAttempts: "8", broker.HeaderGroup: s.Topic, broker.HeaderTopic: s.Topic, broker.HeaderID: strconv.Itoa(i),
			broker.HeaderError: fmt.Sprintf("HTTP 50%d: order %d has no price", i%3, i), broker.HeaderFailedAt: time.Now().Format(time.RFC3339Nano), broker.HeaderOrderKey: key,
		}
		if b.Traits().Log {
			headers[broker.HeaderPartition] = strconv.Itoa(i % 10_000 % 3)
			headers[broker.HeaderOffset] = strconv.Itoa(i)
		}
		for name, value := range headers {
			m.Headers = append(m.Headers, broker.Header{Name: name, Value: []byte(value)})
		}
		letters = append(letters, m)
		if len(letters) == 5000 {
			testkit.Must(t, b.Publish(t.Context(), destination, letters))
			letters = letters[:0]
		}
	}

	first := measure[dlq.Listing](s, "dlq list")
	t.Logf("it read %d of %d", first.Read, first.Total)
	all := measure[dlq.Listing](s, "dlq list --all")
	testkit.Equal(t, "letters, and kinds of error", fmt.Sprint(first.Total, all.Count, len(all.Errors)), fmt.Sprint(n, n, 3))
	testkit.Equal(t, "replayed", measure[dlq.Result](s, "dlq replay --yes").Done, int64(n))
	testkit.Equal(t, "replayed again", measure[dlq.Result](s, "dlq replay --yes").Done, 0)
}
