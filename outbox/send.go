package outbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/weir/weir/broker"
)

const (
	// publishTimeout is how long the broker may take to confirm, before it counts as away.
	publishTimeout = 15 * time.Second

	// sendTime is how long a batch's rounds go on before its confirmed rows are deleted. It bounds what a crash repeats.
	sendTime = time.Second

	// topicsAtOnce is how many topics are published to at the same time.
	topicsAtOnce = 32
)

// A sender publishes batches in rounds. A round has the first event of each lane, and
// the next begins when the broker has answered for them all. A broker that can leave no gap in a key gets runs of events.
type sender struct {
	broker  broker.Broker
	traits  broker.Traits
	refused *refusedTopics

	// trustFor is how long after a topic's refusal its events are refused without asking the broker.
	trustFor time.Duration

	// mayGoOn is asked before each round.
	mayGoOn func() bool
}

// A parcel is the events of one round for one topic.
type parcel struct {
	topic   string
	rows    []*row
	msgs    []broker.Message
	hasRuns bool // it has several events of one key
}

// send publishes rows, and notes in each whether it is confirmed or refused. The rows behind a refused one are neither, nor
// are those for which time has run out. Its error says that the broker is away.
func (s *sender) send(ctx context.Context, rows []*row) error {
	_, allowsRuns := s.broker.(broker.KeyOrderPublisher)
	lanes := byLane(rows)
	for began := time.Now(); len(lanes) > 0 && time.Since(began) < sendTime && s.mayGoOn(); {
		parcels := s.nextRound(lanes, allowsRuns)
		if err := s.publishAll(ctx, parcels); err != nil {
			return fmt.Errorf("waiting for the broker: %w", err)
		}
		if slices.ContainsFunc(parcels, func(p *parcel) bool { return p.hasRuns && slices.ContainsFunc(p.rows, isOpen) }) {
			allowsRuns = false // single events will show which one is refused
			began = time.Now()
		}
		lanes = unfinished(lanes)
	}
	return nil
}

// isOpen reports whether a row is neither confirmed nor refused.
func isOpen(r *row) bool { return !r.confirmed && r.refusal == nil }

// byLane sorts rows into their lanes, and keeps their order.
func byLane(rows []*row) (lanes [][]*row) {
	index := make(map[int64]int, len(rows))
	for n, r := range rows {
		if i, ok := index[r.lane]; ok {
			lanes[i] = append(lanes[i], r)
		} else {
			index[r.lane] = len(lanes)
			lanes = append(lanes, rows[n:n+1:n+1])
		}
	}
	return lanes
}

// unfinished drops the confirmed rows from the front of each lane, and then the lanes that are empty or refused.
func unfinished(lanes [][]*row) [][]*row {
	rest := lanes[:0]
	for _, lane := range lanes {
		for len(lane) > 0 && lane[0].confirmed {
			lane = lane[1:]
		}
		if len(lane) > 0 && lane[0].refusal == nil {
			rest = append(rest, lane)
		}
	}
	return rest
}

// nextRound returns the parcels of a round. It refuses each lane's first event if that cannot be sent.
func (s *sender) nextRound(lanes [][]*row, allowsRuns bool) (parcels []*parcel) {
	now := time.Now()
	byTopic := map[string]*parcel{}
	for _, lane := range lanes {
		topic := lane[0].topic
		p := byTopic[topic]
		if p == nil {
			p = &parcel{topic: topic}
			byTopic[topic] = p
			parcels = append(parcels, p)
		}
		for i, r := range lane {
			if i > 0 && (!allowsRuns || r.topic != topic) {
				break
			}
			m, err := r.message(&s.traits)
			if err != nil {
				if i == 0 {
					r.refusal = err
				}
				break
			}
			m.Time = now
			p.rows = append(p.rows, r)
			p.msgs = append(p.msgs, m)
			p.hasRuns = p.hasRuns || i > 0
		}
	}
	return parcels
}

// publishAll publishes parcels side by side. Once the broker is seen to be away it starts no more.
func (s *sender) publishAll(ctx context.Context, parcels []*parcel) error {
	round, working := errgroup.WithContext(ctx)
	round.SetLimit(topicsAtOnce)
	for _, p := range parcels {
		round.Go(func() error {
			if err := working.Err(); err != nil {
				return err
			}
			return s.publish(ctx, p)
		})
	}
	return round.Wait()
}

// publish sends a parcel until each event is confirmed or refused. A parcel with runs may leave some that are neither.
func (s *sender) publish(ctx context.Context, p *parcel) error {
	for len(p.rows) > 0 {
		if refusal := s.knownRefusal(p.topic); refusal != nil {
			p.refuse(refusal)
			return nil
		}
		err := s.publishOnce(ctx, p)
		partial, _ := errors.AsType[*broker.PartialError](err)
		switch {
		case err == nil:
			for _, r := range p.rows {
				r.confirmed = true
			}
			s.refused.forget(p.topic)
			return nil
		case partial != nil:
			for i, confirmed := range partial.Confirmed {
				p.rows[i].confirmed = confirmed
			}
		}

		switch {
		case !broker.IsRefusal(err):
			return err
		case s.refusesTopic(p.topic, err):
			s.refused.note(p.topic, err)
			p.refuse(err)
			return nil
		case p.hasRuns:
			return nil
		case len(p.rows) == 1:
			p.refuse(err)
			return nil
		case partial != nil && partial.Exact:
			(&parcel{rows: p.rows[:len(partial.Confirmed)]}).refuse(err)
			p = p.open(0, len(p.rows))
		default:
			// Halving finds the events that the broker means.
			half := len(p.rows) / 2
			if err := s.publish(ctx, p.open(0, half)); err != nil {
				return err
			}
			p = p.open(half, len(p.rows))
		}
	}
	return nil
}

func (s *sender) publishOnce(ctx context.Context, p *parcel) error {
	limited, cancel := context.WithTimeout(ctx, publishTimeout)
	defer cancel()
	publish := s.broker.Publish
	if p.hasRuns {
		publish = s.broker.(broker.KeyOrderPublisher).PublishInKeyOrder
	}
	err := publish(limited, p.topic, p.msgs)
	if err != nil && ctx.Err() == nil && limited.Err() != nil {
		return fmt.Errorf("no confirmation within %v: %w", publishTimeout, err)
	}
	return err
}

// knownRefusal says why a topic takes no event, if that is known without asking the broker.
func (s *sender) knownRefusal(topic string) error {
	if s.traits.CheckName != nil {
		if err := s.traits.CheckName(topic); err != nil {
			return fmt.Errorf("its topic is not valid: %w", err)
		}
	}
	return s.refused.within(topic, s.trustFor)
}

// refusesTopic reports whether a refusal holds for all events of a topic. An exchange may route and allow some events and not others.
func (s *sender) refusesTopic(topic string, refusal error) bool {
	return !isExchange(&s.traits, topic) && (errors.Is(refusal, broker.ErrNoDestination) || errors.Is(refusal, broker.ErrDenied))
}

// refuse refuses each row that is not confirmed.
func (p *parcel) refuse(refusal error) {
	for _, r := range p.rows {
		if !r.confirmed {
			r.refusal = refusal
		}
	}
}

// open returns the events in a range of p that are neither confirmed nor refused.
func (p *parcel) open(from, to int) *parcel {
	part := &parcel{topic: p.topic}
	for i := from; i < to; i++ {
		if isOpen(p.rows[i]) {
			part.rows = append(part.rows, p.rows[i])
			part.msgs = append(part.msgs, p.msgs[i])
		}
	}
	return part
}
