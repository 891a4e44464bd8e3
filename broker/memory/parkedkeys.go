package memory

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/weir/weir/internal/parking"
)

// A ParkedKey is a key whose messages wait in the broker, as "weir keys list" would show it.
type ParkedKey struct {
	Topic string
	Key   string // for a message that has no order, its id

	// State is why it waits, such as "retrying", "postponed" or "held".
	State string

	Messages int
	Error    string // the last of its first message

	// Wait is the time that is left until its next attempt, or zero if no time is set.
	Wait time.Duration
}

// ParkedKeys returns the keys that a group has parked on these topics, by topic and key.
func (b *Broker) ParkedKeys(ctx context.Context, group string, topics ...string) (keys []ParkedKey, err error) {
	for _, topic := range topics {
		logs, err := b.ParkingLogs(ctx, group, topic)
		if err != nil {
			return nil, err
		}
		for _, log := range logs {
			index, err := parking.ReadIndex(ctx, log)
			if err != nil {
				return nil, err
			}
			for _, k := range index.Keys {
				key := ParkedKey{Topic: topic, Key: k.Name, State: k.State.String(), Messages: int(k.Unfinished()), Error: k.Error.String()}
				if k.State == parking.Stopped {
					key.State = parking.Held.String()
				}
				if k.Due != 0 {
					key.Wait = max(0, time.Until(time.UnixMilli(k.Due)))
				}
				keys = append(keys, key)
			}
		}
	}
	slices.SortFunc(keys, func(x, y ParkedKey) int { return cmp.Or(cmp.Compare(x.Topic, y.Topic), cmp.Compare(x.Key, y.Key)) })
	return keys, nil
}
