package pulsar

import (
	"context"
	"encoding/base64"
	"errors"
	"net/http"
	"sync"

	"github.com/weir/weir/broker"
)

// A state is a claim's marker and saved progress. They are the properties of a subscription
// to a topic that has no messages, so no retention ends them. docs/reference/formats.md describes them.
type state struct {
	broker *Broker
	topic  topic
	name   string

	mu     sync.Mutex // is held while they are stored
	fields stateFields
}

type stateFields struct {
	Marker   string `json:"marker,omitempty"`
	Progress string `json:"progress,omitempty"`
}

// stateOf returns the state of a shard, which is not loaded yet.
func (b *Broker) stateOf(topic, group string, shard shardID) *state {
	return &state{broker: b, topic: b.resolve(b.stateTopic(topic, group)), name: shard.String()}
}

// load reads the state, and creates its subscription if there is none.
func (s *state) load(ctx context.Context) (err error) {
	s.fields, err = get[stateFields](ctx, s.broker, s.topic.subscription(s.name, "/properties"))
	if errors.Is(err, broker.ErrNoDestination) {
		return s.create(ctx)
	}
	if err == nil {
		s.broker.exemptFromExpiry(ctx, s.topic, s.name)
	}
	return err
}

func (s *state) create(ctx context.Context) error {
	t, err := s.broker.ensure(ctx, s.topic.name, 0, "")
	if err != nil {
		return err
	}
	return s.broker.subscribeDurably(ctx, t, s.name)
}

func (s *state) marker() []byte {
	marker, _ := base64.RawStdEncoding.DecodeString(s.fields.Marker) // one that is damaged counts as none
	if len(marker) == 0 {
		return nil
	}
	return marker
}

// update applies change, and stores the result.
func (s *state) update(ctx context.Context, change func(*stateFields)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.fields)
	err := send(ctx, s.broker, http.MethodPut, s.topic.subscription(s.name, "/properties"), s.fields)
	if errors.Is(err, broker.ErrNoDestination) {
		err = s.create(ctx)
		if err == nil {
			err = send(ctx, s.broker, http.MethodPut, s.topic.subscription(s.name, "/properties"), s.fields)
		}
	}
	return err
}
