package member

// A member's weight falls while it is overloaded and a peer has room, and comes
// back once it has room itself. Both go by steps. Loads between the two limits change nothing.
const (
	overloaded = 0.9
	hasRoom    = 0.6

	// Each step down multiplies the weight by weightStep.
	weightStep = 0.6
	maxSteps   = 3

	// stepAfter is for how many heartbeats a load must last before the weight changes. The wait before
	// a rise doubles, up to maxRiseAfter, each time that a rise has to be taken back, since the rise
	// may be all that overloads the member.
	stepAfter    = 10
	maxRiseAfter = 600

	// slowLoad turns a latency into a load: three times the peers' is an overload.
	// slowFloor is added to both, so that noise in quick handlers does not count.
	slowLoad  = overloaded / 3
	slowFloor = 10 // ms
)

// A damper turns a member's load into a factor on its weight that changes only slowly, since each
// change may cost a rebalance. All its times count heartbeats.
type damper struct {
	steps     int  // down from the full weight
	high, low int  // how long the member has been overloaded, or has had room
	riseAfter int  // the wait before a rise, if that is longer than stepAfter
	sinceRise int  // the time since the last rise
	rose      bool // the last step was up
}

// factor returns what the member's weight is multiplied by.
func (d *damper) factor() float64 {
	f := 1.0
	for range d.steps {
		f *= weightStep
	}
	return f
}

// update takes the member's load, and the lowest load in its group, once in each heartbeat.
func (d *damper) update(load, lowestLoad float64) {
	switch {
	case load >= overloaded && lowestLoad < hasRoom:
		d.high++
		d.low = 0
	case load < hasRoom:
		d.high = 0
		d.low++
	default:
		d.high = max(0, d.high-1)
		d.low = 0
	}
	d.sinceRise++
	if d.sinceRise > 2*maxRiseAfter {
		d.riseAfter = 0
	}
	switch {
	case d.high >= stepAfter && d.steps < maxSteps:
		d.stepDown()
	case d.low >= max(d.riseAfter, stepAfter) && d.steps > 0:
		d.stepUp()
	}
}

func (d *damper) stepDown() {
	if d.rose && d.sinceRise < maxRiseAfter {
		d.riseAfter = min(2*max(d.riseAfter, stepAfter), maxRiseAfter)
	}
	d.steps++
	d.high = 0
	d.rose = false
}

func (d *damper) stepUp() {
	d.steps--
	d.low = 0
	d.rose = true
	d.sinceRise = 0
}

// loadOfLatency estimates a load from the handler's latency here and on the peers, in milliseconds.
func loadOfLatency(own, peers float64) float64 {
	if own == 0 || peers == 0 {
		return 0
	}
	return min(1, slowLoad*(own+slowFloor)/(peers+slowFloor))
}
