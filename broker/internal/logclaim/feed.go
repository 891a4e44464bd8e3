package logclaim

import (
	"slices"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/progress"
)

// A Feed is a claim's progress through one partition, of the source topic or of its retry topic.
// The claim's lock guards it.
type Feed struct {
	*progress.Ledger

	// End is the offset after the partition's last message, as far as that is known.
	End int64

	// Fresh says that the group has no position yet. The feed then begins at the log's start, wherever
	// that is, and misses nothing.
	Fresh bool

	version uint64 // counts the changes that have to be saved
	saved   uint64 // the version that the broker has

	// crowdedAt is how many messages were unfinished when CanTrack last said no, or else zero.
	crowdedAt int

	// newlyCrowded is set at each new no, until TakeCrowding is called.
	newlyCrowded bool
}

// NewFeed continues from saved progress.
func NewFeed(from progress.Snapshot, end int64) *Feed {
	return &Feed{Ledger: progress.NewLedger(from), End: end}
}

// Changed records that the feed has progress to save.
func (f *Feed) Changed() { f.version++ }

// Unsaved reports whether the feed has changed since it was last saved.
func (f *Feed) Unsaved() bool { return f.version != f.saved }

// Version identifies the feed's present state, for a later call of Claim.Saved.
func (f *Feed) Version() uint64 { return f.version }

// Advance moves the feed on to next, and returns those of msgs that are not finished yet. Their receipts
// are their offsets in the feed.
func (f *Feed) Advance(msgs []broker.Message, next int64) []broker.Message {
	if next > f.Next() {
		f.Changed()
	}
	msgs = slices.DeleteFunc(msgs, func(m broker.Message) bool { return !f.Read(m.Receipt) })
	f.SkipTo(next)
	return msgs
}

// CanTrack reports whether the feed may read n more messages, and its progress still be saved in size
// bytes. Saved progress lists the unfinished offsets, so a long way past stuck messages can outgrow that.
func (f *Feed) CanTrack(n, size int) bool {
	unfinished := f.Unfinished()
	// The check is costly, so after a no it waits until some messages have finished.
	if f.crowdedAt > 0 && unfinished >= f.crowdedAt-f.crowdedAt/32 {
		return false
	}
	if !f.HasRoom(n, size) {
		f.crowdedAt = unfinished
		f.newlyCrowded = true
		return false
	}
	f.crowdedAt = 0
	return true
}

// IsCrowded reports whether the last answer of CanTrack was no.
func (f *Feed) IsCrowded() bool { return f.crowdedAt > 0 }

// TakeCrowding reports whether the feed has become crowded since the last call. The driver then tells the
// Consumer at once, which can make room by parking.
func (f *Feed) TakeCrowding() bool {
	isNew := f.newlyCrowded && f.IsCrowded()
	f.newlyCrowded = false
	return isNew
}
