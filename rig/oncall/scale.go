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
		m := broker.Message{Key: fmt.Append(nil, "k", i%10_000), Value: body}
		harness.MakeDeadLetter(&m, s.Topic, i)
		if b.Traits().Log {
			m.Headers = append(m.Headers,
				broker.Header{Name: broker.HeaderPartition, Value: []byte(strconv.Itoa(i % 10_000 % 3))},
				broker.Header{Name: broker.HeaderOffset, Value: []byte(strconv.Itoa(i))})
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
