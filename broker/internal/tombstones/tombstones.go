// Package tombstones records which dead letters have been replayed or purged. A log cannot delete
// single messages, so readers skip those that have a tombstone. docs/reference/formats.md describes the records.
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
	LogID  string     `json:"life"`
	Action Action     `json:"action"`
	Runs   [][3]int64 `json:"runs"` // partition, first offset, count
}

const offsetBits = 44

// Receipt packs a dead letter's partition and offset into one number.
func Receipt(partition int32, offset int64) int64 { return int64(partition)<<offsetBits | offset }

// Unpack returns the partition and offset of a Receipt.
func Unpack(receipt int64) (partition int32, offset int64) {
	return int32(receipt >> offsetBits), receipt % (1 << offsetBits)
}

// Record encodes the tombstones of up to ops.MaxReplay dead letters. logID, such as a Kafka topic id,
// tells their log from an earlier one of the same name.
func Record(logID string, action Action, receipts []int64) []byte {
	r := record{Format: format, LogID: logID, Action: action}
	last := int64(-2) // so that the first receipt starts a run
	for _, receipt := range slices.Sorted(slices.Values(receipts)) {
		if partition, offset := Unpack(receipt); receipt != last+1 {
			r.Runs = append(r.Runs, [3]int64{int64(partition), offset, 0})
		}
		r.Runs[len(r.Runs)-1][2]++
		last = receipt
	}
	value, _ := json.Marshal(r) // it has only numbers and text
	return value
}

// A Set holds tombstones by receipt, as a sparse bitmap.
type Set map[int64]uint64

// Has reports whether a dead letter has a tombstone.
func (s Set) Has(receipt int64) bool { return s[receipt/64]&(1<<(receipt%64)) != 0 }

// Add adds the tombstones of a Record. It skips one that weir did not write, or that is for another log.
func (s Set) Add(logID string, value []byte) error {
	var r record
	if err := json.Unmarshal(value, &r); err != nil || r.Format < format {
		return nil
	}
	if r.Format > format {
		return fmt.Errorf("the list of replayed dead letters has format %d, which needs a newer weir", r.Format)
	}
	if r.LogID != logID {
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

// FirstLive returns the first offset in [from, to) that has no tombstone, or else to.
func (s Set) FirstLive(partition int32, from, to int64) int64 {
	for from < to && s.Has(Receipt(partition, from)) {
		from++
	}
	return from
}

// CountLive counts the offsets in [from, to) that have no tombstone.
func (s Set) CountLive(partition int32, from, to int64) int64 {
	n := to - from
	end := Receipt(partition, to)
	for at := Receipt(partition, from); at < end; at += 64 - at%64 {
		word := s[at/64] >> (at % 64)
		if end-at < 64 {
			word &= 1<<(end-at) - 1
		}
		n -= int64(bits.OnesCount64(word))
	}
	return n
}
