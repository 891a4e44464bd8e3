// Package tail finds the last messages of a log in which an offset may hold no message, or several.
package tail

import "github.com/weir/weir/broker"

// MaxOffsets is how far back from a log's end Read looks.
const MaxOffsets = 10_000

// Read returns the last n messages of a log that has so many offsets, or as many as it finds.
// read must call add, in order, for the messages in the last back offsets.
func Read(n int, offsets int64, read func(back int64, add func(broker.Message)) error) ([]broker.Message, error) {
	limit := min(offsets, MaxOffsets)
	if limit <= 0 {
		return nil, nil
	}
	for back := int64(n); ; back *= 4 {
		var last []broker.Message
		err := read(min(back, limit), func(m broker.Message) {
			last = append(last, m.Clone()) // a copy does not keep the rest of its fetch in memory
			last = last[max(0, len(last)-n):]
		})
		if err != nil || len(last) == n || back >= limit {
			return last, err
		}
	}
}
