package member

// A member's weight falls while it is overloaded and a peer has room, and comes
// back once it has room itself. Both go by steps, with a dead band between them.
const (
	overloaded = 0.9
	hasRoom    = 0.6

	weightStep = 0.6
	maxSteps   = 3

	// These count heartbeats. The wait before a rise doubles each time that one has to be
	// taken back, since a rise may be all that overloads the member.
	stepAfter    = 10
	maxRiseAfter = 600

	// slowLoad turns a latency into a load: three times the peers' is an overload.
	// slowFloor is added to both, so that noise in quick handlers does not count.
	slowLoad  = overloaded / 3
	slowFloor = 10 // ms
)

// A damper is given the load once in each heartbeat.
type damper struct {
	steps     int
	high, low int // heartbeats in a row
	riseAfter int
	sinceRise int
	rose      bool // with its last step
}

func (d *damper) factor() float64 {
	f := 1.0
	for range d.steps {
		f *= weightStep
	}
	return f
}

func (d *damper) update(load, lowestLoad float64) {
	d.sinceRise++
	switch {
	case load >= overloaded && lowestLoad < hasRoom:
		d.high, d.low = d.high+1, 0
	case load < hasRoom:
		d.high, d.low = 0, d.low+1
	default:
		d.high, d.low = max(0, d.high-1), 0
	}
	if d.sinceRise > 2*maxRiseAfter {
		d.riseAfter = 0
	}
	switch {
	case d.high >= stepAfter && d.steps < maxSteps:
		if d.rose && d.sinceRise < maxRiseAfter {
			d.riseAfter = min(2*max(d.riseAfter, stepAfter), maxRiseAfter)
		}
		d.steps, d.high, d.rose = d.steps+1, 0, false
	case d.low >= max(d.riseAfter, stepAfter) && d.steps > 0:
		d.steps, d.low, d.rose, d.sinceRise = d.steps-1, 0, true, 0
	}
}

func loadOfLatency(own, peers float64) float64 {
	if own == 0 || peers == 0 {
		return 0
	}
	return min(1, slowLoad*(own+slowFloor)/(peers+slowFloor))
}
