package pulsar

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
)

// An offset is a ledger's id, followed by nine digits of an entry's.
const entriesInLedger = 1_000_000_000

// A position is an entry, as the admin API spells it.
type position struct {
	Ledger int64 `json:"ledgerId"`
	Entry  int64 `json:"entryId"`
}

var earliest = position{-1, -1}

func (p position) offset() int64 { return p.Ledger*entriesInLedger + p.Entry }

func positionOf(offset int64) position {
	return position{offset / entriesInLedger, offset % entriesInLedger}
}

var positionText = regexp.MustCompile(`(\d+):(-?\d+)`)

// positionsIn reads each LEDGER:ENTRY of a text.
func positionsIn(text string) (all []position) {
	for _, match := range positionText.FindAllStringSubmatch(text, -1) {
		ledger, _ := strconv.ParseInt(match[1], 10, 64) // the pattern has seen to that
		entry, _ := strconv.ParseInt(match[2], 10, 64)
		all = append(all, position{ledger, entry})
	}
	return all
}

// internalStats are the admin API's view of a partition's ledgers, and of each subscription's cursor.
type internalStats struct {
	EntriesAddedCounter int64
	LastConfirmedEntry  string
	Ledgers             []struct{ LedgerID, Entries int64 }
	Cursors             map[string]struct{ MarkDeletePosition, IndividuallyDeletedMessages string }
}

// spans returns the ranges of offsets that have an entry: one for each ledger.
func (s *internalStats) spans() (spans []ops.Span) {
	last := append(positionsIn(s.LastConfirmedEntry), earliest)[0]
	for _, l := range s.Ledgers {
		if l.LedgerID == last.Ledger { // an open ledger has no count yet
			l.Entries = last.Entry + 1
		}
		if first := l.LedgerID * entriesInLedger; l.Entries > 0 {
			spans = append(spans, ops.Span{From: first, To: first + l.Entries})
		}
	}
	if len(spans) == 0 && len(s.Ledgers) > 0 {
		first := s.Ledgers[len(s.Ledgers)-1].LedgerID * entriesInLedger
		return []ops.Span{{From: first, To: first}}
	}
	return spans
}

// maxListed is more unfinished messages than a member holds.
const maxListed = 200_000

// describe returns the offsets of the log, and how far a subscription has come in it.
func (s *internalStats) describe(subscription string) ops.PartitionLag {
	p := ops.PartitionLag{Position: -1, Through: -1, Added: s.EntriesAddedCounter}
	spans := s.spans()
	for i, span := range spans {
		if i == 0 {
			p.Start = span.From
		} else {
			p.Gaps = append(p.Gaps, ops.Span{From: p.End, To: span.From})
		}
		p.End = span.To
	}
	cursor := s.Cursors[url.QueryEscape(subscription)]
	mark := positionsIn(cursor.MarkDeletePosition)
	if len(mark) == 0 {
		return p
	}
	p.Position = firstFrom(spans, mark[0].offset()+1, p.End)
	p.Through = p.Position
	// Each acknowledged range is (FROM..TO].
	for ends := range slices.Chunk(positionsIn(cursor.IndividuallyDeletedMessages), 2) {
		for at := firstFrom(spans, p.Through, p.End); at <= ends[0].offset() && at < p.End; at = firstFrom(spans, at+1, p.End) {
			p.Unfinished = append(p.Unfinished, at)
			if len(p.Unfinished) > maxListed {
				p.Through = at + 1
				return p
			}
		}
		p.Through = max(p.Through, ends[len(ends)-1].offset()+1)
	}
	return p
}

// firstFrom returns the first offset from this one on that has an entry, or else end.
func firstFrom(spans []ops.Span, offset, end int64) int64 {
	for _, s := range spans {
		if offset < s.To {
			return max(offset, s.From)
		}
	}
	return end
}

// entryAt reads one entry from the admin API. The reply's body is its payload, and the headers have its metadata.
func (b *Broker) entryAt(ctx context.Context, part topic, at position) (reply, error) {
	return b.request(ctx, http.MethodGet, part.path(fmt.Sprintf("/ledger/%d/entry/%d", at.Ledger, at.Entry)), nil)
}

// locate returns the first entry that was published at or after a time, or else the end.
func (b *Broker) locate(ctx context.Context, part topic, log *internalStats, t time.Time) (int64, error) {
	end := log.describe("").End
	at, err := get[position](ctx, b, part.path(fmt.Sprint("/messageid/", t.UnixMilli())))
	if errors.Is(err, broker.ErrNoDestination) { // it has no message
		return end, nil
	}
	return firstFrom(log.spans(), at.offset(), end), err
}

// Locate implements ops.Seeker.
func (b *Broker) Locate(ctx context.Context, name string, at time.Time) (map[int32]int64, error) {
	t, err := b.find(ctx, name)
	if err != nil {
		return nil, prefix.OfTopic(name, err)
	}
	logs, err := getEachPartition[internalStats](ctx, b, t, "internalStats", "")
	offsets := map[int32]int64{}
	for i := 0; err == nil && i < len(logs); i++ {
		offsets[int32(i)], err = b.locate(ctx, t.part(i), &logs[i], at)
	}
	return offsets, prefix.OfTopic(name, err)
}
