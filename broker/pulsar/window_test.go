package pulsar

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/apache/pulsar-client-go/pulsar"

	"github.com/weir/weir/internal/verify/testkit"
)

type batchedID struct {
	pulsar.MessageID
	index, size int32
}

func (id batchedID) BatchIdx() int32  { return id.index }
func (id batchedID) BatchSize() int32 { return id.size }

type modelMessage struct {
	id       batchedID
	key, seq int
}

// Claims end at random, in good order or not. Each key must go on from where it was, or from before, and after a good end from there exactly.
func TestAWindowKeepsKeyOrderThroughStopsAndCrashes(t *testing.T) {
	const keys = 4
	for seed := range uint64(500) {
		r := rand.New(rand.NewPCG(seed, 1))
		var log []modelMessage
		var published, next [keys]int
		for entry := range int64(20) {
			size := 1 + r.Int32N(4)
			for index := range size {
				key := r.IntN(keys)
				log = append(log, modelMessage{batchedID{pulsar.NewMessageID(7, entry, index, 0), index, size}, key, published[key]})
				published[key]++
			}
		}
		saved, clean := "", true
		for claims := 0; len(log) > 0; claims++ {
			if claims > 1000 {
				t.Fatalf("seed %d: entries are never acknowledged", seed)
			}
			var w window
			w.load(saved)
			acknowledge := func() {
				ids, _ := w.takeAckable()
				for _, id := range ids {
					log = slices.DeleteFunc(log, func(m modelMessage) bool { return m.id.EntryID() == id.EntryID() })
				}
			}
			var lanes [keys][]func()
			var begun [keys]bool
			unread := slices.Clone(log)
			mayRepeat := !clean
			for range r.IntN(80) {
				switch key := r.IntN(keys); {
				case r.IntN(2) == 0 && len(unread) > 0:
					m := unread[0]
					unread = unread[1:]
					if e, index, wanted := w.arrive(m.id); wanted {
						lanes[m.key] = append(lanes[m.key], func() {
							if m.seq != next[m.key] && (begun[m.key] || !mayRepeat || m.seq > next[m.key]) {
								t.Fatalf("seed %d: key %d ran #%d in the turn of #%d", seed, m.key, m.seq, next[m.key])
							}
							next[m.key] = m.seq + 1
							begun[m.key] = true
							e.finish(index)
						})
					}
				case r.IntN(8) == 0:
					acknowledge()
					if r.IntN(2) == 0 {
						saved = w.save()
					}
				case len(lanes[key]) > 0:
					lanes[key][0]()
					lanes[key] = lanes[key][1:]
				}
			}
			clean = clean && seed%2 == 0
			if clean || r.IntN(2) == 0 {
				acknowledge()
				saved = w.save()
				acknowledge()
			}
		}
		testkit.Equal(t, fmt.Sprint("handled with seed ", seed), next, published)
	}
}

func TestDamagedProgressCountsAsNone(t *testing.T) {
	for _, text := range []string{"", "?", "AQ", "AgAAAQE", "AQAA/w", "Af///////////wE"} {
		var w window
		w.load(text)
		testkit.Equal(t, text, len(w.inherited), 0)
	}
}

func TestAPartAcrossLedgers(t *testing.T) {
	var s internalStats
	testkit.Must(t, json.Unmarshal([]byte(`{"lastConfirmedEntry":"9:1","ledgers":[{"ledgerId":3,"entries":4},{"ledgerId":5,"entries":0},{"ledgerId":9,"entries":0}],
		"cursors":{"a+b":{"markDeletePosition":"3:1","individuallyDeletedMessages":"[(3:2..3:3],(9:0..9:1]]"}}}`), &s))
	p := s.describe("a b")
	testkit.Equal(t, "part", fmt.Sprint(p.Start, p.Position, p.Unfinished, p.Through, p.End, p.Gaps),
		"3000000000 3000000002 [3000000002 9000000000] 9000000002 9000000002 [{3000000004 9000000000}]")
}
