package fleet

// A Summary is what the observer tells all members. Its size does not grow with their number.
type Summary struct {
	Format   int    `json:"format"`
	Observer string `json:"observer"`
	Since    int64  `json:"since"` // when it started; of two observers the older stays
	Seq      int64  `json:"seq"`
	Last     bool   `json:"last,omitzero"` // it is stopping

	// Offer says that it has nothing to tell yet, but that nobody else need start observing.
	Offer bool `json:"offer,omitzero"`

	// Members by verdict; the dead are those of the last 10 minutes.
	Alive   int `json:"alive"`
	Suspect int `json:"suspect,omitzero"`
	Dead    int `json:"dead,omitzero"`

	// Of those that are alive.
	Ghosts int `json:"ghosts,omitzero"`
	Skewed int `json:"skewed,omitzero"`

	LowestLoad float64                 `json:"lowestLoad,omitzero"`
	RolledBack []string                `json:"rolledBack,omitzero"`
	Restarting map[string]Restarts     `json:"restarting,omitempty"`
	Topics     map[string]TopicSummary `json:"topics"`
}

// A TopicSummary is the group's work on one topic. It leaves out a canary fleet.
type TopicSummary struct {
	// Members. Those that have Tried are not counted as Idle.
	Working  int `json:"working,omitzero"`
	Idle     int `json:"idle,omitzero"`
	Failing  int `json:"failing,omitzero"`
	Tried    int `json:"tried,omitzero"`
	Canaries int `json:"canaries,omitzero"`

	Heaviest float64 `json:"heaviest,omitzero"`
	Lightest float64 `json:"lightest,omitzero"`

	// Medians of the members that are working.
	LatencyMS float64 `json:"latency,omitzero"`
	Errors    float64 `json:"errors,omitzero"`

	Shards map[string]Quota `json:"shards,omitempty"`
	Demand Demand           `json:"demand,omitzero"`
}

// A Quota is a member's number of shards.
type Quota struct {
	Want int  `json:"want"`
	Shed bool `json:"shed,omitzero"` // another is waiting for the rest
}

// Demand says whether a group keeps up with a topic.
type Demand struct {
	Backlog int64 `json:"backlog,omitzero"`

	// Messages a second.
	Arrivals    float64 `json:"arrivals,omitzero"`
	Completions float64 `json:"completions,omitzero"`

	// Wanted is how many members would keep up, and clear the backlog in a minute. It
	// is no more than partitions and keys can use, and stands still while nothing succeeds.
	Wanted int `json:"wanted,omitzero"`
}

// Ratio is arrivals to completions: 1 when neither happens, and infinite when only the first does.
func (d Demand) Ratio() float64 {
	if d.Arrivals == d.Completions {
		return 1
	}
	return d.Arrivals / d.Completions
}

// SecondsToDrain is infinite for a backlog that is not shrinking.
func (d Demand) SecondsToDrain() float64 {
	// Messages that are passing through are no backlog.
	if float64(d.Backlog) <= d.Completions {
		return 0
	}
	return float64(d.Backlog) / max(0, d.Completions-d.Arrivals)
}

// A Restarts describes the last lives of a service on a host.
type Restarts struct {
	LongestMS int64 `json:"longest"`
	EndedMS   int64 `json:"ended"` // by that host's clock
}
