// Package tombstones lists the dead letters that have been replayed or purged, for a log that
// cannot drop single messages. docs/formats.md describes the records.
package tombstones

import (
	"encoding/json"
	"fmt"
	"math/bits"
	"slices"

	"github.com/weir/weir/broker/ops"
)

const format = 1

// An Action is what became of a dead letter.
type Action string

// The actions.
const (
	Replayed Action = "replayed"
	Purged   Action = "purged"
)

type record struct {
	Format int        `json:"format"`
	Life   string     `json:"life"`
	Action Action     `json:"action"`
	Runs   [][3]int64 `json:"runs"` // partition, first offset, count
}

const offsetBits = 44

// Receipt is a dead letter's partition, above its offset.
func Receipt(partition int32, offset int64) int64 { return int64(partition)<<offsetBits | offset }

// Place is the reverse of Receipt.
func Place(receipt int64) (partition int32, offset int64) {
	return int32(receipt >> offsetBits), receipt % (1 << offsetBits)
}

// Record marks up to ops.MaxReplay receipts. life tells their log from an earlier one of the same name.
func Record(life string, action Action, receipts []int64) []byte {
	r, last := record{Format: format, Life: life, Action: action}, int64(-2)
	for _, receipt := range slices.Sorted(slices.Values(receipts)) {
		if partition, offset := Place(receipt); receipt != last+1 {
			r.Runs = append(r.Runs, [3]int64{int64(partition), offset, 0})
		}
		r.Runs[len(r.Runs)-1][2]++
		last = receipt
	}
	value, _ := json.Marshal(r) // it has only numbers and text
	return value
}

// A Set is receipts, at a bit for each.
type Set map[int64]uint64

// Has reports whether a dead letter is marked.
func (s Set) Has(receipt int64) bool { return s[receipt/64]&(1<<(receipt%64)) != 0 }

// Add reads a Record. It passes over one that is not weir's, or is of another life.
func (s Set) Add(life string, value []byte) error {
	var r record
	if err := json.Unmarshal(value, &r); err != nil || r.Format < format {
		return nil
	}
	if r.Format > format {
		return fmt.Errorf("the list of replayed dead letters has format %d, which needs a newer weir", r.Format)
	}
	if r.Life != life {
		return nil
	}
	for _, run := range r.Runs {
		for i := range min(run[2], ops.MaxReplay) {
			if receipt := Receipt(int32(run[0]), run[1]+i); receipt >= 0 {
				s[receipt/64] |= 1 << (receipt % 64)
			}
		}
	}
	return nil
}

// FirstUnmarked returns to if all offsets up to there are marked.
func (s Set) FirstUnmarked(partition int32, from, to int64) int64 {
	for from < to && s.Has(Receipt(partition, from)) {
		from++
	}
	return from
}

// Unmarked counts among the offsets from from up to to.
func (s Set) Unmarked(partition int32, from, to int64) int64 {
	n, end := to-from, Receipt(partition, to)
	for at := Receipt(partition, from); at < end; at += 64 - at%64 {
		word := s[at/64] >> (at % 64)
		if end-at < 64 {
			word &= 1<<(end-at) - 1
		}
		n -= int64(bits.OnesCount64(word))
	}
	return n
}
