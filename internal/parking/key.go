package parking

import (
	"slices"
	"unique"

	"github.com/weir/weir/internal/progress"
)

// MaxName is the most that a Key keeps of its key, and MaxError of its last error.
const (
	MaxName  = 256
	MaxError = 300
)

// A Key is the stored state of one parked key. The Store and the scheduler share it, so neither changes
// one that it has passed to the other.
type Key struct {
	Run  uint64 // a random number
	Lane uint64 // the scheduler's hash of the key, or zero for a message that has no order

	// Name is the key, or for an unordered message its id. It may be cut, and need not be text.
	Name   string
	Tenant Text

	// End is the number after its last stored message, and Progress says which of those are finished.
	End      int64
	Progress progress.Snapshot

	// Lap rises when a new owner adds to its messages. After a crash the source may have gone back,
	// so a lap can begin with a message that is older than those before it.
	Lap int64

	// Since is when it was parked, or when Head first failed if that was earlier, in Unix milliseconds.
	Since int64

	// Head is the number of the message that the key waits for. It and the next six fields are zero while the key is Flowing.
	Head          int64
	Due           int64 // of the next attempt, in Unix milliseconds, or zero for no set time
	Error         Text
	Attempt       int32 // the number of the next attempt
	ServiceDeaths uint8
	Proven        bool // other messages have succeeded since Head first failed
	State         State

	// Expected says that a further failure is no news of the handler, since this key is known to fail.
	Expected bool

	// Body, unless it is nil, replaces that of Head.
	Body []byte

	// GiveUp is the number below which an operator has asked for the messages to become dead letters.
	GiveUp int64
}

// A State says why a parked key waits.
type State uint8

// The states. Their values are stored.
const (
	Flowing   State = iota // only for a worker; it was parked for the size of its backlog
	Retrying               // for its next attempt
	Postponed              // for the delay that the handler asked for
	Held                   // it has used its attempts, and is retried now and then
	Stopped                // another attempt cannot help, so it waits for an operator or a new owner
	Damaged                // its next message cannot be read from the log
)

var stateNames = [...]string{"flowing", "retrying", "postponed", "held", "stopped", "damaged"}

func (s State) String() string { return stateNames[s] }

// Waits reports whether more workers would be of no use to the key: it waits for a time or an operator, or is known to fail.
func (k *Key) Waits() bool { return k.State != Flowing || k.Expected }

// ReplayBit is set in the Lane of a key whose messages are replayed dead letters.
const ReplayBit = 1 << 63

// IsReplay reports whether the key's messages are replayed dead letters.
func (k *Key) IsReplay() bool { return k.Lane&ReplayBit != 0 }

// Unfinished counts the key's stored messages that are not finished.
func (k *Key) Unfinished() int64 {
	p := k.Progress.CutAt(k.End)
	return max(0, k.End-p.Position-p.Finished())
}

// NextUnfinished returns the first number from n on that is not finished.
func (k *Key) NextUnfinished(n int64) int64 {
	p := &k.Progress
	if i, _ := slices.BinarySearch(p.Unfinished, n); i < len(p.Unfinished) {
		return p.Unfinished[i]
	}
	return max(n, p.Through)
}

// Finish records that message n is finished. Those before it may not be, if they came too early.
func (k *Key) Finish(n int64) {
	p := &k.Progress
	if i, listed := slices.BinarySearch(p.Unfinished, n); listed {
		p.Unfinished = slices.Delete(p.Unfinished, i, i+1)
	}
	for passed := p.Through; passed < n; passed++ {
		p.Unfinished = append(p.Unfinished, passed)
	}
	p.Through = max(p.Through, n+1)
	p.Position = k.NextUnfinished(0)
}

// Clone returns a copy that may be changed.
func (k *Key) Clone() *Key {
	c := *k
	c.Progress.Unfinished = slices.Clone(k.Progress.Unfinished)
	return &c
}

// A Text is a string that is in memory once, however many keys have it. Its zero value is empty.
type Text struct{ handle unique.Handle[string] }

// TextOf returns s as a Text.
func TextOf(s string) Text {
	if s == "" {
		return Text{}
	}
	return Text{unique.Make(s)}
}

func (t Text) String() string {
	if t == (Text{}) {
		return ""
	}
	return t.handle.Value()
}

// The bits of a stored Key's flags.
const (
	flagProven   = 1
	flagExpected = 2
	flagBody     = 4
)

func flag(set bool, bit int64) int64 {
	if set {
		return bit
	}
	return 0
}

func (w *writer) key(k *Key, cursor int64) {
	w.id(k.Run)
	w.id(k.Lane)
	w.text(k.Name)
	w.text(k.Tenant.String())
	w.text(k.Error.String())
	flags := flag(k.Proven, flagProven) | flag(k.Expected, flagExpected) | flag(k.Body != nil, flagBody)
	w.numbers(cursor, k.End, k.Lap, k.Since, k.Head, k.Due, int64(k.Attempt), int64(k.ServiceDeaths), int64(k.State), flags, k.GiveUp)
	if k.Body != nil {
		w.bytes(k.Body)
	}
	done := k.Progress.CutAt(k.End)
	w.numbers(min(done.Through, k.End), int64(len(done.Unfinished)))
	w.numbers(done.Unfinished...)
}

func (r *reader) key() (k *Key, cursor int64) {
	k = &Key{Run: r.id(), Lane: r.id(), Name: r.text(), Tenant: TextOf(r.text()), Error: TextOf(r.text())}
	cursor = r.number()
	k.End = r.number()
	k.Lap = r.number()
	k.Since = r.number()
	k.Head = r.number()
	k.Due = r.number()
	k.Attempt = int32(r.number())
	k.ServiceDeaths = uint8(r.number())
	k.State = min(State(r.number()), Damaged)
	flags := r.number()
	k.Proven = flags&flagProven != 0
	k.Expected = flags&flagExpected != 0
	k.GiveUp = r.number()
	if flags&flagBody != 0 {
		k.Body = slices.Clone(r.bytes())
	}
	k.Progress.Through = r.number()
	for range r.count() {
		k.Progress.Unfinished = append(k.Progress.Unfinished, r.number())
	}
	k.Progress.Position = k.NextUnfinished(0)
	return k, cursor
}
