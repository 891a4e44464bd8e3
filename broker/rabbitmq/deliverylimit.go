package rabbitmq

import (
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/weir/weir/broker/internal/session"
	"github.com/weir/weir/internal/base/pause"
)

var errUnreadable = errors.New("it deletes a letter that is handed back even once, so reading it would empty it; " +
	"raise its delivery limit to 20, or -1, and see that it is not at its length limit")

// safeReturnsTTL is how long a measure of a queue's delivery limit is trusted. A policy can lower that at any time.
const safeReturnsTTL = 10 * time.Minute

// findSafeReturns returns how often the queue's letters can go back to it, up to shelveAfter. The reader's lock keeps that for the next readings.
func (r *deadLetterReader) findSafeReturns(ctx context.Context) (returns int64, err error) {
	if last := r.lock.found; last.Returns > 0 && time.Since(last.Seen).Abs() < safeReturnsTTL {
		return last.Returns, nil
	}
	quorum, err := r.conn.isQuorum(r.queue)
	if err != nil || !quorum {
		return shelveAfter, err
	}
	first, err := r.takeOne(ctx)
	if err != nil {
		return 0, err
	}
	// A letter that goes back lands behind all others that have, so only a fresh one can be followed. This one has survived once.
	if first == nil || !isFresh(first) {
		return 1, r.replaceOne(ctx, first)
	}
	if returns, err = r.measureSafeReturns(ctx, first); err != nil {
		return 0, err
	}
	r.lock.change(func(s *lockState) {
		s.Returns = returns
		s.Seen = time.Now().UTC()
	})
	return returns, r.lock.store(ctx)
}

// measureSafeReturns stores a copy of a fresh letter, and then hands the letter back until it comes no more. AMQP cannot ask for a delivery limit.
func (r *deadLetterReader) measureSafeReturns(ctx context.Context, first *arrival) (returns int64, err error) {
	if err := r.copyLetters(ctx, []*arrival{first}, rand.Text()); err != nil {
		return 0, err
	}
	letter := first
	for ; returns < shelveAfter; returns++ {
		if err := r.release(ctx, letter.consumer.window); err != nil {
			return 0, err
		}
		if letter, err = r.takeOne(ctx); err != nil {
			return 0, err
		}
		// Any other letter is fresh, since this one was the first.
		if letter == nil || isFresh(letter) {
			err = r.replaceOne(ctx, letter)
			if err == nil && returns == 0 {
				err = errUnreadable
			}
			return returns, err
		}
	}
	return returns, r.dropOne(ctx, letter)
}

// takeOne returns the queue's first letter in a window of its own, or nil if there is none.
func (r *deadLetterReader) takeOne(ctx context.Context) (*arrival, error) {
	w, err := r.openWindow()
	if err != nil {
		return nil, err
	}
	got, err := w.gather(ctx, nil, func(got []*arrival) bool { return len(got) > 0 })
	if err != nil {
		return nil, err
	}
	if len(got) == 0 {
		return nil, r.release(ctx, w)
	}
	return got[0], nil
}

// replaceOne puts a fresh copy in the place of what takeOne has returned.
func (r *deadLetterReader) replaceOne(ctx context.Context, letter *arrival) error {
	if letter == nil {
		return nil
	}
	if err := r.copyLetters(ctx, []*arrival{letter}, rand.Text()); err != nil {
		return err
	}
	return r.dropOne(ctx, letter)
}

// dropOne acknowledges what takeOne has returned, and takes no other.
func (r *deadLetterReader) dropOne(ctx context.Context, letter *arrival) error {
	w := letter.consumer.window
	letter.ticket().finish()
	if err := errors.Join(w.cancelFull(), w.acknowledge()); err != nil {
		return err
	}
	// The end of the channel could overtake the acknowledgement.
	if err := r.awaitGone(ctx); err != nil {
		return err
	}
	return r.conn.call(w.ch.Close)
}

// release closes a window of takeOne, which hands its letter back.
func (r *deadLetterReader) release(ctx context.Context, w *window) error {
	if err := r.conn.call(w.ch.Close); err != nil {
		return err
	}
	return r.awaitGone(ctx)
}

// awaitGone waits until the queue lists no consumer of this reading's.
func (r *deadLetterReader) awaitGone(ctx context.Context) error {
	for {
		found, err := r.conn.countOrUnanswered(r.queue)
		if err == nil && found.consumers <= r.others {
			return nil
		}
		if err != nil && !errors.Is(err, errUnanswered) {
			return err
		}
		if !pause.For(ctx, session.MinWait/20) {
			return unanswered(r.queue)
		}
	}
}
