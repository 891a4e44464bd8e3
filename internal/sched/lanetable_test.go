package sched

import (
	"maps"
	"math/rand/v2"
	"testing"
)

func TestALaneTableActsLikeAMap(t *testing.T) {
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		table := newLaneTable(random.Uint64())
		model := map[LaneID]*lane{}
		for range 5000 {
			id := LaneID(random.IntN(1 << (seed%10 + 2)))
			l := table.get(id)
			switch {
			case l != model[id]:
				t.Fatalf("seed %d: the table has %p for %d, and the map %p", seed, l, id, model[id])
			case table.remove(&lane{id: id}):
				t.Fatalf("seed %d: another lane with the id %d was removed", seed, id)
			case l == nil:
				model[id] = &lane{id: id}
				table.add(model[id])
			case table.remove(l):
				delete(model, id)
			default:
				t.Fatalf("seed %d: the lane %d could not be removed", seed, id)
			}
		}
		listed := map[LaneID]*lane{}
		for l := range table.all {
			listed[l.id] = l
		}
		if !maps.Equal(listed, model) || table.len() != len(model) {
			t.Errorf("seed %d: the table lists %d lanes and counts %d, and the map has %d", seed, len(listed), table.len(), len(model))
		}
	}
}
