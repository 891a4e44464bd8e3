package parking

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/weir/weir/broker"
)

// openingPatience is how long a new owner tries to shut the last one out before it starts work all the same. A
// broker that takes no writes may need its consumers more than ever.
const openingPatience = 5 * time.Second

// A Call is one round of work on a claim's log. The Store does its parts in this order.
type Call struct {
	// Load reads the index. It is set in the first Call, until that succeeds.
	Load bool

	// Open makes the log ready for writes, and creates it if need be. Copies and Keys imply it.
	Open bool

	// Check looks whether the log is still there.
	Check bool

	// Copies and Keys are stored together or not at all. Keys has the key of each copy, with an End that includes it.
	Copies []Copy
	Keys   []*Key

	// Wants change what is read. The Call returns at most MaxMessages, and stops at the one that reaches MaxBytes.
	Wants                 []Want
	MaxMessages, MaxBytes int
}

// A Result is what came of a Call.
type Result struct {
	// Err is from loading, opening or writing, and ReadErr from reading.
	Err, ReadErr error

	// These answer Load. Recent has the fingerprints of the latest copies, sorted, and
	// Foreign counts the records that are not weir's. Existed says that the log has been written.
	Existed bool
	Keys    []*Key
	Recent  []uint64
	Foreign int

	// Messages are wanted ones, in each key's order. They share memory that is not theirs to keep.
	Messages []Copy
	Gaps     []Gap

	Writable bool // the log is open
	Reading  bool // more messages are wanted, so there should be another Call when there is room for them
	Busy     bool // it has work of its own, so there should be another Call soon
	Full     bool // the log takes no more messages until it has shrunk
	Replaced bool // the log has been deleted since it was last written, and its messages with it
}

// Config describes a Store.
type Config struct {
	Log    broker.ParkingLog
	Codec  Codec
	Cache  *Cache
	Limits Limits // zero for the defaults

	// Confirmed returns nil at a moment when no other member can have the claim, or else an error once ctx ends.
	Confirmed func(ctx context.Context) error
}

// A Store is one claim's parking log. Its calls must not overlap.
type Store struct {
	Config
	index   *index
	scanner *scanner

	writable     bool
	base         pointer // the last snapshot
	lastPosition int64
	snapshotSize int
	unsnapped    int // the size of the changes since base

	// tried has the epochs of the openings since the last that succeeded. They may have been stored.
	tried []uint64

	unread     bool // the index could not be read, so the log may have keys that this Store does not know
	replaced   bool // the log is not the one that the cursors point into
	noTrim     bool
	noDrop     bool
	retention  time.Duration
	compaction *compaction // nil unless one is under way
}

// Limits say when a log is tidied.
type Limits struct {
	SnapshotAfter int   // the least size of the changes between two snapshots
	CompactAfter  int64 // the least size of a log that is compacted
	DropAfter     int64 // the least size of an empty log that is dropped
}

// NewStore returns a Store that is yet to be loaded.
func NewStore(cfg Config) *Store {
	s := &Store{Config: cfg, index: newIndex()}
	s.Limits = cmp.Or(cfg.Limits, Limits{SnapshotAfter: 4 << 20, CompactAfter: 64 << 20, DropAfter: 8 << 20})
	s.scanner = newScanner(cfg.Log, s.index, cfg.Codec, cfg.Cache)
	return s
}

// Do carries out a Call.
func (s *Store) Do(ctx context.Context, call *Call) (r Result) {
	if call.Load {
		r.Err = s.load(ctx, &r)
	} else {
		r.Err = s.write(ctx, call, &r)
	}
	for _, w := range call.Wants {
		s.scanner.want(w)
	}
	if call.MaxMessages > 0 && !s.replaced {
		r.Messages, r.Gaps, r.ReadErr = s.scanner.step(ctx, call.MaxMessages, call.MaxBytes)
	}
	if errors.Is(r.ReadErr, broker.ErrNoDestination) {
		s.close()
	}
	r.Writable = s.writable
	r.Full = s.isFull()
	r.Reading = len(s.scanner.scans) > 0
	r.Busy = s.compaction != nil || !s.writable && len(s.index.keys) > 0
	return r
}

// load reads the index, and opens a log that has been written before.
func (s *Store) load(ctx context.Context, r *Result) error {
	if err := s.Confirmed(ctx); err != nil {
		return err
	}
	c, err := follow(ctx, s.Log, true)
	s.unread = err != nil
	if err != nil {
		return err
	}
	*s.index = *c.index
	c.index = s.index
	if c.head != (stamp{}) {
		patient, cancel := context.WithTimeout(ctx, openingPatience)
		defer cancel()
		// After any other error the index stands as it was read, and the first write opens the log.
		if err := s.open(patient, c); errors.Is(err, ErrUnreadable) {
			return err
		}
	}
	r.Keys = s.index.sortedKeys()
	r.Recent = slices.Sorted(slices.Values(s.index.recent))
	r.Foreign = c.foreign
	r.Existed = c.head != stamp{}
	return nil
}

// write stores a Call's copies and keys, and then tidies the log.
func (s *Store) write(ctx context.Context, call *Call, r *Result) error {
	if call.Check && s.writable {
		last, err := s.Log.Last(ctx)
		if errors.Is(err, broker.ErrNoDestination) || err == nil && last == nil {
			s.close()
		}
	}
	if !s.writable {
		if !call.Open && len(call.Keys) == 0 {
			return nil
		}
		if err := s.reopen(ctx, r); err != nil {
			return err
		}
	}
	if len(call.Keys) > 0 {
		w := scratch.Get().(*writer)
		defer scratch.Put(w)
		if err := s.appendChange(ctx, call.Keys, s.pack(call.Copies, w)); err != nil {
			return err
		}
	}
	// The change is stored, whatever comes of this.
	if err := s.tidy(ctx, len(call.Keys) > 0); err != nil {
		s.close()
	}
	return nil
}

// isFull reports whether the log takes no more messages. One that has no keys has been trimmed, so it is not.
func (s *Store) isFull() bool {
	log, isLimited := s.Log.(broker.LimitedLog)
	return isLimited && len(s.index.keys) > 0 && log.Full()
}

// close makes the next write open the log anew. That settles the fate of a record whose append has failed.
func (s *Store) close() {
	s.writable = false
	s.compaction = nil
}
