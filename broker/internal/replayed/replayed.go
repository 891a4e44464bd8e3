// Package replayed carries a dead letter's first offset, time and id through a log's retry
// topic. docs/reference/formats.md describes the headers.
package replayed

import (
	"slices"
	"strconv"
	"time"

	"github.com/weir/weir/broker"
)

const (
	formatHeader = broker.HeaderRetry
	format       = "1"
)

// Headers returns the headers to add to m when it is sent to a retry topic.
func Headers(m *broker.Message) []broker.Header {
	stamp := ""
	if !m.Time.IsZero() {
		stamp = m.Time.UTC().Format(time.RFC3339Nano)
	}
	return []broker.Header{
		{Name: broker.HeaderOffset, Value: strconv.AppendInt(nil, m.Offset, 10)},
		{Name: broker.HeaderTime, Value: []byte(stamp)},
		{Name: broker.HeaderID, Value: []byte(m.ID)},
		{Name: formatHeader, Value: []byte(format)},
	}
}

// Restore gives a message of a retry topic its first offset, time and id back. It returns false for one that
// weir did not send.
func Restore(m *broker.Message) bool {
	take := func(name string) string {
		for i, h := range slices.Backward(m.Headers) {
			if h.Name == name {
				m.Headers = slices.Delete(m.Headers, i, i+1)
				return string(h.Value)
			}
		}
		return ""
	}
	if take(formatHeader) != format {
		return false
	}
	m.ID = take(broker.HeaderID)
	m.Offset, _ = strconv.ParseInt(take(broker.HeaderOffset), 10, 64)
	m.Time, _ = time.Parse(time.RFC3339Nano, take(broker.HeaderTime)) // zero if it had none
	m.Headers = slices.Clip(m.Headers)
	return true
}
