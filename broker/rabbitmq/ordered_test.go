package rabbitmq

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/broker"
)

func TestAnAmplePrefetchGrowsOnlyIfParkingMakesNoRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := &claim{queue: &queue{sub: &broker.Subscription{}}, source: &window{consumers: []*consumer{{prefetch: amplePrefetch}}}}
		expect := func(what string, unsettled, need int, parking, wantGrowth bool) {
			t.Helper()
			c.unsettled = map[int64]unsettledMessage{}
			for receipt := range int64(unsettled) {
				c.unsettled[receipt] = unsettledMessage{}
			}
			credit := broker.Credit{Want: need, Need: need, Max: maxPrefetch, Parking: parking}
			c.noteStarvation(credit)
			if _, grows := c.betterPrefetch(credit); grows != wantGrowth {
				t.Errorf("%s: it grows: %v, want %v", what, grows, wantGrowth)
			}
		}
		const full, starved, copying = amplePrefetch, 2 * amplePrefetch, amplePrefetch + 64

		expect("idle workers, and no parking", full, starved, false, true)
		expect("idle workers, and parking", full, starved, true, false)
		time.Sleep(parkingPatience - time.Millisecond)
		expect("parking has made room", full/4, copying, true, false)
		expect("the prefetch is full again", full, starved, true, false)
		time.Sleep(parkingPatience - time.Millisecond)
		expect("the patience began anew", full, starved, true, false)
		time.Sleep(time.Millisecond)
		expect("parking has made no room", full, starved, true, true)

		expect("busy workers beside the copies", full, copying, true, false)
		time.Sleep(2 * parkingPatience)
		expect("busy workers for long", full, copying, true, false)
	})
}
