package fleet

// A Summary describes a whole group. One member, the observer, makes it from all heartbeats and sends it
// to the others. Its size does not grow with their number.
type Summary struct {
	Format   int    `json:"format"`
	Observer string `json:"observer"` // its id
	Since    int64  `json:"since"`    // when it started, in Unix milliseconds; of two observers the older stays
	Seq      int64  `json:"seq"`
	Last     bool   `json:"last,omitzero"` // the observer is stopping

	// Offer says that the sender has no figures yet, but that no other member need start observing.
	Offer bool `json:"offer,omitzero"`

	// These count members. A suspect has missed several heartbeats. A dead one has been lost by the
	// broker too, within the last 10 minutes.
	Alive   int `json:"alive"`
	Suspect int `json:"suspect,omitzero"`
	Dead    int `json:"dead,omitzero"`

	// These count the live members that are ghosts, and those whose clocks are off.
	Ghosts int `json:"ghosts,omitzero"`
	Skewed int `json:"skewed,omitzero"`

	// AllPark says that each live member of weir's knows of parked keys. An observer that does not leaves it out.
	AllPark bool `json:"allPark,omitzero"`

	// Survivors has the numbers of claims that live members have just lost, so that their next owners count no crash.
	// Each leads to the number of the claim before it, if that was counted as one, and otherwise to zero.
	Survivors map[uint32]uint32 `json:"survivors,omitempty"`

	LowestLoad float64                 `json:"lowestLoad,omitzero"`  // of the members that can take work
	RolledBack []string                `json:"rolledBack,omitzero"`  // names the tries of a canary that have failed
	Restarting map[string]Restarts     `json:"restarting,omitempty"` // by ENV-SERVICE@HOST
	Topics     map[string]TopicSummary `json:"topics"`
}

// A TopicSummary is the group's work on one topic. Only Canaries counts the members of a canary fleet.
type TopicSummary struct {
	// These count members. One that has Tried has handed its work over, to see whether the handler
	// fails elsewhere too. It does not count as Idle.
	Working  int `json:"working,omitzero"`
	Idle     int `json:"idle,omitzero"`
	Failing  int `json:"failing,omitzero"`
	Tried    int `json:"tried,omitzero"`
	Canaries int `json:"canaries,omitzero"`

	// These are the highest and the lowest weight among the members that take a share.
	Heaviest float64 `json:"heaviest,omitzero"`
	Lightest float64 `json:"lightest,omitzero"`

	// These are medians over the members that are working. Errors is the part of the attempts that fail.
	LatencyMS float64 `json:"latency,omitzero"`
	Errors    float64 `json:"errors,omitzero"`

	Shards map[string]Quota `json:"shards,omitempty"` // by member, where weir divides the topic
	Demand Demand           `json:"demand,omitzero"`
}

// A Quota is a member's number of shards.
type Quota struct {
	Want int  `json:"want"`
	Shed bool `json:"shed,omitzero"` // it must let go of any beyond Want, since another member waits for them
}

// Demand says whether a group keeps up with a topic.
type Demand struct {
	// Backlog counts the unfinished messages. ParkedWaiting is the part of it whose keys are
	// parked and wait for a time or an operator, so that more members could do nothing for it.
	Backlog       int64 `json:"backlog,omitzero"`
	ParkedWaiting int64 `json:"parkedWaiting,omitzero"`

	// These are messages a second.
	Arrivals    float64 `json:"arrivals,omitzero"`
	Completions float64 `json:"completions,omitzero"`

	// Wanted is how many members would keep up, and clear the backlog in a minute. It
	// is no more than partitions and keys can use, and stands still while nothing succeeds.
	Wanted int `json:"wanted,omitzero"`
}

// Runnable returns the part of the backlog that only waits to be run. It is the figure to scale on.
func (d Demand) Runnable() int64 { return d.Backlog - d.ParkedWaiting }

// Ratio returns arrivals divided by completions. It is 1 when both are zero, and infinite when
// messages arrive and none is finished.
func (d Demand) Ratio() float64 {
	if d.Arrivals == d.Completions {
		return 1
	}
	return d.Arrivals / d.Completions
}

// SecondsToDrain returns how long the backlog will last. That is infinite if it is not shrinking.
func (d Demand) SecondsToDrain() float64 {
	// Messages that are passing through are no backlog.
	if float64(d.Backlog) <= d.Completions {
		return 0
	}
	return float64(d.Backlog) / max(0, d.Completions-d.Arrivals)
}

// Restarts describes the last few runs of a service that keeps restarting on a host.
type Restarts struct {
	LongestMS int64 `json:"longest"` // the longest of those runs
	EndedMS   int64 `json:"ended"`   // when the last one ended, by that host's clock
}
