package dedupe

import (
	"context"
	"encoding/binary"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/stores/ids"
)

const (
	// sharedTimeout ends a shared call in time for its attempts to try alone before their marks run out.
	sharedTimeout = 2 * time.Second

	// A call waits for those under way for a quarter of the time that the latest one took, within these limits.
	// So a distant store has several calls under way, and one that hangs does not hold up the next.
	minWait = time.Millisecond
	maxWait = 50 * time.Millisecond

	// maxIdle is how long a goroutine waits for another call to send. A new one must first grow a stack as deep as a store's client needs.
	maxIdle = 10 * time.Millisecond
)

// A sharer gathers the ids of concurrent attempts into one call of a Store's method. A call goes at once if none is
// under way. It belongs to no attempt, so it has a goroutine, a timeout and an Owner of its own.
type sharer struct {
	maxIDs int // zero if the store takes no shared calls
	send   func(ctx context.Context, owner int64, all []ID) ([]Record, error)
	idle   chan *call // hands a call to a goroutine in serve

	mu       sync.Mutex
	next     *call           // the call that attempts may still join, or nil
	inNext   map[uint64]bool // the prefixes of its ids
	underWay int
	lastTook time.Duration
	lastSize int
}

// A call is one shared call. It has no id twice, so its owner and an id together name one attempt.
type call struct {
	ctx   context.Context // has the values of the first attempt's, and no end
	owner int64
	ids   []ID
	wait  time.Duration // the longest that it waits for start
	start chan struct{} // is nudged when it is full, or no other is under way; nil if it waits for none

	done    chan struct{} // closed when records and err are set
	records []Record
	err     error
}

func newSharer(store Store, send func(context.Context, int64, []ID) ([]Record, error)) *sharer {
	s := &sharer{send: send, idle: make(chan *call), inNext: map[uint64]bool{}}
	if bulk, ok := store.(BulkStore); ok {
		s.maxIDs = bulk.MaxIDs()
	}
	return s
}

func prefixOf(id ID) uint64 { return binary.LittleEndian.Uint64(id.Hash[:]) }

// join adds an attempt's ids to the next call, and returns that call and the index of the first of them in it.
// It returns nil if the attempt must call the store itself, since it has too many ids or one is in the call already.
func (s *sharer) join(ctx context.Context, own []ID) (c *call, offset int) {
	if len(own) > s.maxIDs {
		return nil, 0
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.next != nil && len(s.next.ids)+len(own) > s.maxIDs {
		pause.Nudge(s.next.start)
		s.seal()
	}
	if s.next == nil {
		s.open(ctx)
	}
	if slices.ContainsFunc(own, func(id ID) bool { return s.inNext[prefixOf(id)] }) {
		return nil, 0
	}
	c = s.next
	offset = len(c.ids)
	for _, id := range own {
		s.inNext[prefixOf(id)] = true
	}
	c.ids = append(c.ids, own...)
	return c, offset
}

// open makes the next call, with the values of ctx. It needs the lock.
func (s *sharer) open(ctx context.Context) {
	c := &call{ctx: context.WithoutCancel(ctx), owner: ids.NewOwner(), ids: make([]ID, 0, s.lastSize), done: make(chan struct{})}
	if s.underWay > 0 {
		c.wait = min(max(s.lastTook/4, minWait), maxWait)
		c.start = make(chan struct{}, 1)
	}
	s.next = c
	select {
	case s.idle <- c:
	default:
		go s.serve(c)
	}
}

// seal lets no more attempts join the next call. It needs the lock.
func (s *sharer) seal() {
	s.lastSize = len(s.next.ids)
	s.next = nil
	clear(s.inNext)
}

// serve runs c, and further calls as long as they keep coming.
func (s *sharer) serve(c *call) {
	for {
		s.run(c)
		select {
		case c = <-s.idle:
		case <-time.After(maxIdle):
			return
		}
	}
}

// run sends c once it has waited for the calls under way.
func (s *sharer) run(c *call) {
	if c.start != nil {
		select {
		case <-c.start:
		case <-time.After(c.wait):
		}
	}
	runtime.Gosched() // attempts that the last call has just woken may still join
	s.mu.Lock()
	if s.next == c {
		s.seal()
	}
	s.underWay++
	s.mu.Unlock()

	ctx, cancel := context.WithTimeout(c.ctx, sharedTimeout)
	defer cancel()
	sent := time.Now()
	c.records, c.err = s.send(ctx, c.owner, c.ids)

	s.mu.Lock()
	s.lastTook = time.Since(sent)
	s.underWay--
	if s.underWay == 0 && s.next != nil {
		pause.Nudge(s.next.start)
	}
	s.mu.Unlock()
	close(c.done)
}
