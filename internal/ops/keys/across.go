package keys

import (
	"context"
	"slices"

	"github.com/weir/weir/internal/member"
	"github.com/weir/weir/internal/parking"
)

// Under key order across topics, all keys wait on the first topic, whichever their messages are of.

// maxTopicReads is for how many keys of a Listing the first message is read, to learn its topic.
const maxTopicReads = 100

const orderUnknownSentence = "No member tells the group's order. Under --order key-across-topics all keys wait on the first topic, so leave --topic out to see them."

// isOrderUnknown reports whether the group may merge its topics, with no member there to say so.
func (c *Client) isOrderUnknown(peers []member.Peer) bool {
	return c.monitor.Broker.Traits().Merges && c.monitor.Pattern() == nil &&
		!slices.ContainsFunc(peers, func(p member.Peer) bool { return p.Report != nil })
}

// addMessageTopics sets MessageTopic for the first of the listed keys that are parked and lack it. An index does not
// have that topic, and a scan keeps no index, so it scans again. A key whose message cannot be read stays as it is.
func (c *Client) addMessageTopics(ctx context.Context, f Filter, listed []Key) {
	lacking := map[uint64]*Key{}
	for i := range listed {
		if k := &listed[i]; k.Parked && k.MessageTopic == "" && len(lacking) < maxTopicReads {
			lacking[k.stored.Run] = k
		}
	}
	if len(lacking) == 0 {
		return
	}
	codec := parking.Codec{Typed: c.monitor.Broker.Traits().Typed}
	_, _ = c.scan(ctx, f, func(k Key, index *parking.Index) {
		if !k.Parked || lacking[k.stored.Run] == nil {
			return
		}
		if msgs, _ := index.Messages(ctx, k.stored, codec, 1, maxShownBytes); len(msgs) > 0 {
			lacking[k.stored.Run].setMessageTopic(msgs[0].Topic)
		}
	})
}

// setMessageTopic notes the topic of the key's first message, unless that goes without saying.
func (k *Key) setMessageTopic(topic string) {
	if topic != k.Topic || slices.Contains(k.merged, topic) {
		k.MessageTopic = topic
	}
}
