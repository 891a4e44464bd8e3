package member

import (
	"fmt"
	"testing"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/fleet"
)

func TestDivideStarts(t *testing.T) {
	const away = -1 // a member that takes no work
	for name, c := range map[string]struct {
		starts int
		wants  []int
		due    string
	}{
		"all want more":               {50, []int{50, 50, 50}, "[17 17 16]"},
		"one has all the work":        {50, []int{0, 50, 0}, "[0 50 0]"},
		"a small want is met in full": {50, []int{50, 4, 50}, "[23 4 23]"},
		"the rest is spread":          {50, []int{20, 0, away}, "[35 15 0]"},
		"too few for all":             {2, []int{2, 2, 2}, "[1 1 0]"},
		"nobody takes work":           {50, []int{away, away}, "[0 0]"},
		"the highest limit":           {MaxGroupRate, []int{1, 0}, "[500000001 499999999]"},
	} {
		var bidders []*bidder
		for i, want := range c.wants {
			bidders = append(bidders, &bidder{id: fmt.Sprint(i), rateDetail: rateDetail{Want: max(0, want), Takes: want != away}})
		}
		divideStarts(c.starts, bidders)
		var due []int
		for _, b := range bidders {
			due = append(due, b.due)
		}
		equal(t, name, fmt.Sprint(due), c.due)
	}
}

func TestFaultyShareInAHeartbeatIsIgnored(t *testing.T) {
	for rate, want := range map[string]fleet.Fault{
		`{"limit":50,"reserved":10}`:                  "",
		`{"limit":50,"reserved":-10}`:                 fleet.Malformed,
		`{"limit":50,"reserved":9223372036854775807}`: fleet.Malformed,
		`{"limit":1e-300}`:                            fleet.Malformed,
		`{"reserved":10}`:                             fleet.Malformed,
	} {
		_, fault := decodeHeartbeat(broker.Note{Body: beatOf("a", 1, epoch).Body, Detail: []byte(`{"format":1,"seq":1,"groupRate":` + rate + `}`)})
		equal(t, rate, fault, want)
	}
}
