package rabbitmq

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/semaphore"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/base/pause"
)

// A lock is a quorum queue with a single active consumer, so it outlives any one node. AMQP does not
// tell a consumer that it is the active one. So the queue has one message, the token, and whoever is
// sent that holds the lock. The token's body is the lockState, which passes from holder to holder.
//
// A queue that is new, or was purged, has no token. So a contender that is sent nothing publishes a blank
// one. The holder keeps the newest token, and throws the others away.
type lock struct {
	broker     *Broker
	conn       *connection
	ch         *amqp.Channel
	closed     chan *amqp.Error
	name       string
	deliveries <-chan amqp.Delivery
	token      *amqp.Delivery // nil while it is on its way

	// found is what the last holder left.
	found lockState

	writing *semaphore.Weighted
	rewrite chan struct{}

	// requested is nudged when a member that has no lock asks for this one.
	requested chan struct{}

	nextProof *time.Timer

	mu       sync.Mutex
	state    lockState
	provenAt time.Time
	onProof  func(at time.Time)
	proven   chan struct{} // is closed and replaced at each proof
}

const (
	// lockSuffix sets these locks apart from the classic queues of format 1.
	lockSuffix = ".v2"

	lockPrefetch = 64

	// requestType marks a blank token with which a member asks for the lock.
	requestType = "weir-request"

	// tokenWait is how long a contender waits for the token, before it offers a blank one and after that.
	tokenWait     = 200 * time.Millisecond
	offerInterval = 5 * time.Second

	// tokenQuiet is how long a lock is silent before a new holder believes that it has all its messages.
	tokenQuiet = 5 * time.Millisecond

	// tokenOverdue is when a holder replaces a token that has not come back, as under a policy's delivery limit.
	tokenOverdue = 2 * time.Second

	// idleProofInterval keeps a token within the broker's acknowledgement timeout, where no handler waits for a proof.
	idleProofInterval = 20 * time.Second
)

var errLocked = errors.New("another member has the lock")

// lockArguments returns the arguments of a lock's queue. It has a dead-letter exchange that leads nowhere, since the
// one of a policy would be sent old tokens.
func lockArguments() amqp.Table {
	return amqp.Table{"x-single-active-consumer": true, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": ""}
}

// contend starts a consumer on a lock that exists, which puts it in line for the token.
func (b *Broker) contend(conn *connection, name string) (*lock, error) {
	ch, err := conn.openChannel()
	if err != nil {
		return nil, err
	}
	l := &lock{
		broker: b, conn: conn, ch: ch, closed: ch.NotifyClose(make(chan *amqp.Error, 1)), name: name,
		writing: semaphore.NewWeighted(1), rewrite: make(chan struct{}, 1), provenAt: time.Now(),
		requested: make(chan struct{}, 1), nextProof: time.NewTimer(math.MaxInt64), proven: make(chan struct{}),
	}
	l.deliveries, err = conn.consume(ch, name, "", lockPrefetch, nil)
	return l, classify(err)
}

// tryLock takes a lock that exists. It returns errLocked once it is sure that another has it.
func (b *Broker) tryLock(ctx context.Context, conn *connection, name string) (*lock, error) {
	l, err := b.contend(conn, name)
	if err != nil {
		return nil, err
	}
	if err := l.acquire(ctx, tokenWait); err != nil {
		l.close()
		return nil, err
	}
	return l, nil
}

// acquire waits briefly for the token. If none comes, it offers a blank one, and waits for up to timeout more.
// It returns errLocked if another contender holds the lock for all that time.
func (l *lock) acquire(ctx context.Context, timeout time.Duration) error {
	if err := l.await(ctx, tokenWait); !errors.Is(err, errLocked) {
		return err
	}
	if err := l.offerToken(ctx); err != nil {
		return err
	}
	return l.await(ctx, timeout)
}

// close gives the lock up, or leaves the line for it.
func (l *lock) close() { _ = l.conn.call(l.ch.Close) } // the end of the connection does the same

// offerToken publishes a blank token, in case the lock has none.
func (l *lock) offerToken(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, blockedAfter)
	defer cancel()
	err := l.broker.publish(ctx, l.name, []amqp.Publishing{{DeliveryMode: amqp.Persistent}})
	if err != nil {
		return fmt.Errorf("cannot see whether the lock is free, which takes a broker with no alarm, and permission to write to the default exchange: %w", classify(err))
	}
	return nil
}

// await returns nil once this connection holds the lock, and errLocked if it does not within the timeout.
func (l *lock) await(ctx context.Context, timeout time.Duration) error {
	if _, err := l.receive(ctx, time.After(timeout)); err != nil {
		return err
	}
	if l.token == nil {
		return errLocked
	}
	// A holder that died may have left an old token ahead of the newest. The broker sends all of them before it answers a call.
	if _, err := l.conn.inspect(l.ch, l.name); err != nil {
		return err
	}
	for {
		d, err := l.receive(ctx, time.After(tokenQuiet))
		if err != nil {
			return err
		}
		if d == nil {
			break
		}
	}
	l.requested = make(chan struct{}, 1) // any request so far was for an earlier holder
	l.found = lockStateOf(l.token.Body)
	l.state = l.found.successor(time.Now())
	return nil
}

// receive returns the next delivery, or nil at the timeout. It keeps the newer of that and the token, and acknowledges the other.
func (l *lock) receive(ctx context.Context, timeout <-chan time.Time) (*amqp.Delivery, error) {
	select {
	case d, ok := <-l.deliveries:
		if !ok {
			return nil, l.gone()
		}
		older := &d
		if l.token == nil || lockStateOf(d.Body).follows(lockStateOf(l.token.Body)) {
			older = l.token
			l.token = &d
		}
		if older == nil {
			return &d, nil
		}
		if older.Type == requestType {
			pause.Nudge(l.requested)
		}
		return &d, older.Ack(false)
	case <-timeout:
		return nil, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// gone says why the lock's deliveries have ended.
func (l *lock) gone() error {
	if !l.ch.IsClosed() {
		return fmt.Errorf("the lock %q was deleted", l.name)
	}
	return l.conn.explain(fmt.Errorf("the connection or channel closed: %w", cmp.Or(<-l.closed, amqp.ErrClosed)))
}

// hold keeps the lock, and proves at each interval that it is still held. It returns when ctx ends or a proof fails.
func (l *lock) hold(ctx context.Context, interval time.Duration) error {
	ctx, cancel := context.WithCancel(ctx)
	var writer sync.WaitGroup
	defer writer.Wait()
	defer cancel()
	writer.Go(func() { l.keepStored(ctx) })
	for {
		l.nextProof.Reset(interval)
		if err := l.prove(ctx); err != nil {
			return err
		}
		for {
			d, err := l.receive(ctx, l.nextProof.C)
			if err != nil {
				return err
			}
			if d == nil {
				break
			}
		}
	}
}

// prove hands the token back, and waits until it comes again. That goes through the queue's log, so a
// holder on a node that the cluster has given up on never sees it. It needs no publish, so it works under an alarm.
func (l *lock) prove(ctx context.Context) error {
	// The channel sends it again to a new leader by itself, and no handler starts meanwhile, so this can wait out an election.
	defer l.conn.deadlineIn(max(callTimeout, l.conn.timeout))()
	sent, body := time.Now(), l.token.Body
	written := l.current()
	if err := l.token.Nack(false, true); err != nil {
		return err
	}
	l.token = nil
	for overdue := time.After(tokenOverdue); ; {
		d, err := l.receive(ctx, overdue)
		switch {
		case err != nil:
			return err
		case d == nil:
			pause.Nudge(l.rewrite)
		case bytes.Equal(d.Body, body) || lockStateOf(d.Body).follows(written):
			l.proved(sent)
			return nil
		}
	}
}

// proved records that the lock was held at a time, and tells the watcher.
func (l *lock) proved(at time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.provenAt = at
	close(l.proven)
	l.proven = make(chan struct{})
	if l.onProof != nil {
		l.onProof(at)
	}
}

// awaitProof has hold prove the lock at once, and returns when it is known to have been held after the call began.
func (l *lock) awaitProof(ctx context.Context) error {
	asked := time.Now()
	l.nextProof.Reset(0)
	for {
		l.mu.Lock()
		at, next := l.provenAt, l.proven
		l.mu.Unlock()
		if !at.Before(asked) {
			return nil
		}
		select {
		case <-next:
		case <-ctx.Done():
			return fmt.Errorf("the lock %q cannot be proved: %w", l.name, ctx.Err())
		}
	}
}

// watch calls fn with the latest time at which the lock is known to have been held: now, and after each proof.
func (l *lock) watch(fn func(at time.Time)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.onProof = fn
	fn(l.provenAt)
}

// current returns the state as this holder has it, whether or not that is stored yet.
func (l *lock) current() lockState {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.state
}

// change edits the state. The next store passes that on.
func (l *lock) change(edit func(*lockState)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	edit(&l.state)
}

// storeSoon has the state stored in the background. A memory alarm holds up every publish and only consuming ends it,
// so the path that consumes must not wait for one.
func (l *lock) storeSoon() { pause.Nudge(l.rewrite) }

// store publishes the state as a new token, and returns once the broker has it.
func (l *lock) store(ctx context.Context) error {
	if err := l.writing.Acquire(ctx, 1); err != nil {
		return err
	}
	defer l.writing.Release(1)
	var body []byte
	l.change(func(s *lockState) { body = s.next(time.Now()) })
	return l.broker.publish(ctx, l.name, []amqp.Publishing{{Body: body, DeliveryMode: amqp.Persistent}})
}

// keepStored stores the state when it is asked to, and often enough to show when its holder was last alive.
func (l *lock) keepStored(ctx context.Context) {
	for {
		select {
		case <-l.rewrite:
		case <-time.After(stateInterval):
			if !l.current().attached {
				continue
			}
		case <-ctx.Done():
			return
		}
		err := l.store(ctx)
		if err == nil || hasCode(err, amqp.AccessRefused) || errors.Is(err, broker.ErrNoDestination) {
			continue // trying again would not help
		}
		if pause.For(ctx, standbyInterval) {
			l.storeSoon()
		}
	}
}
