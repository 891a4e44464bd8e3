package apportion

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestEachGetsItsPartRounded(t *testing.T) {
	for seed := range uint64(2000) {
		random := rand.New(rand.NewPCG(seed, 0))
		parties := make([]*Party, 1+random.IntN(8))
		n := random.IntN(100)
		total := 0.0
		for i := range parties {
			parties[i] = &Party{Weight: float64(1+random.IntN(20)) / 10}
			total += parties[i].Weight
		}
		counts := Deal(n, parties)
		dealt := 0
		for i, p := range parties {
			limit := map[bool]float64{true: 0.5, false: 1}[len(parties) == 2]
			if off := math.Abs(float64(counts[i]) - float64(n)*p.Weight/total); off > limit+1e-6 {
				t.Fatalf("seed %d: party %d is %v off", seed, i, off)
			}
			dealt += counts[i]
			p.Holds = counts[i]
			p.Owed = 0
		}
		slices.Reverse(parties)
		again := Deal(n, parties)
		slices.Reverse(again)
		if dealt != n || !slices.Equal(again, counts) {
			t.Fatalf("seed %d: %d were dealt as %v, and then as %v", seed, n, counts, again)
		}
	}
}

func TestSmallDealsAddUp(t *testing.T) {
	parties := []*Party{{Weight: 1}, {Weight: 0.3}}
	light := 0
	for range 13 {
		light += Deal(1, parties)[1]
	}
	if light != 3 {
		t.Errorf("the light one has %d of 13", light)
	}
}
