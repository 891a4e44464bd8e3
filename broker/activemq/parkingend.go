package activemq

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/weir/weir/broker"
)

// AMQP cannot ask for the end of a queue, and a silent browser may only be waiting for a slow broker, or for one that is
// out of memory. So whoever writes to a log first sends a probe, and has seen all records once that has come. A tool
// only reads. It takes a silence for the end, and checks that against the broker's count, where there is one.
const (
	// A search skips ahead by firstStride bytes, and then by ever shorter strides, so that it reads few records.
	firstStride  = 64 << 20
	lastStride   = 1 << 20
	strideFactor = 8

	// probeTimeout is how long a probe may take to be stored, before the broker is taken to be full.
	probeTimeout = 5 * time.Second

	// maxSearches is how often a tool searches, each time with more patience, before it gives up on a count.
	maxSearches = 4
)

// A search looks for the first and the last record of a log.
type search struct {
	*browser
	count       int64         // the queue's messages before it began, or uncounted
	wait        time.Duration // the silence that ends a search with no probe
	first, last *storedRecord
}

// findLast returns the last record, or nil if there is none, and sets the extent.
func (l *parkingLog) findLast(ctx context.Context, mayProbe bool) (*storedRecord, error) {
	count, err := l.count(ctx)
	if err != nil {
		return nil, err
	}
	s := &search{browser: newBrowser(l.conn, l.name, 0), count: count, wait: quietTime}
	switch {
	case count == 0:
	case mayProbe:
		err = l.searchToProbe(ctx, s)
	default:
		err = l.searchToSilence(ctx, s)
	}
	if err != nil {
		return nil, err
	}
	l.extent = &extent{}
	if s.last != nil {
		l.extent = &extent{start: s.first.position, last: new(s.last.place)}
		l.next = max(l.next, s.last.end()+ownerGap)
	}
	return s.last, nil
}

// searchToProbe sends a probe, searches up to it, and removes it again.
func (l *parkingLog) searchToProbe(ctx context.Context, s *search) error {
	if err := l.attachSender(ctx); err != nil {
		return err
	}
	id := rand.Text()
	sending, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	if _, err := send(sending, l.sender, probeMessage(id)); err != nil {
		// A broker whose disk is full needs its consumers, so a queue that never had a record must not hold them up.
		s.wait = 4 * quietTime
		if s.count == uncounted && errors.Is(err, context.DeadlineExceeded) && s.run(ctx) == nil && s.last == nil {
			return nil
		}
		return err
	}
	s.probe = id
	if err := s.run(ctx); err != nil {
		return err
	}
	// Artemis hands over no probe that it has paged to disk. A later Trim takes that.
	return l.conn.discard(ctx, l.name, anyProbe, quietTime, func(m *amqp.Message) bool { return probeOf(m) == id })
}

// searchToSilence searches until it has accounted for as many messages as the broker counts.
func (l *parkingLog) searchToSilence(ctx context.Context, s *search) error {
	for range maxSearches {
		if err := s.run(ctx); err != nil || s.found() >= s.count {
			return err
		}
		// The owner may have removed some meanwhile.
		count, err := l.count(ctx)
		s.count = min(s.count, count)
		if err != nil || s.found() >= s.count {
			return err
		}
		s.wait *= 2
	}
	return fmt.Errorf("%w, or the queue has messages that are not weir's: it has %d, and %d were found", errNotShown, s.count, s.found())
}

// found returns how many of the queue's messages the search can account for.
func (s *search) found() int64 {
	if s.last == nil {
		return int64(len(s.probes))
	}
	return int64(len(s.probes)) + s.last.number - s.first.number + 1
}

// run sets first and last.
func (s *search) run(ctx context.Context) (err error) {
	defer s.close()
	s.moveTo(0)
	s.first, err = s.step(ctx, s.wait)
	s.last = s.first
	if s.first == nil {
		return err
	}
	if err := s.skipAhead(ctx); err != nil {
		return err
	}
	s.moveTo(s.last.position + 1)
	for {
		r, err := s.step(ctx, s.wait)
		if r == nil {
			return err
		}
		s.last = r
	}
}

// skipAhead moves last to within lastStride of the end. If it takes a silence for the end too soon, run only has more to read.
func (s *search) skipAhead(ctx context.Context) error {
	for stride := int64(firstStride); stride >= lastStride; {
		var r *storedRecord
		if s.count == uncounted || stride < s.count*(broker.MaxParkingRecord+recordOverhead) {
			var err error
			s.moveTo(s.last.position + stride)
			if r, err = s.step(ctx, s.wait/4); err != nil {
				return err
			}
		}
		if r == nil {
			stride /= strideFactor
		} else {
			s.last = r
		}
	}
	return nil
}

// step returns the next record, or nil at the end.
func (s *search) step(ctx context.Context, wait time.Duration) (*storedRecord, error) {
	if s.probe != "" {
		return s.await(ctx)
	}
	r, _, err := s.next(ctx, wait)
	return r, err
}
