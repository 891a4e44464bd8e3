package drill

import (
	"fmt"
	"slices"

	"github.com/weir/weir/broker"
)

// These names each stand for several.
const (
	allLeaderFaults = "leader"
	allScenarios    = "fleet"
)

// Names returns all that a user can ask the drill for.
func Names() []string {
	return slices.Concat(Faults(), LeaderFaults(), []string{allLeaderFaults}, Scenarios(), []string{allScenarios, Scale})
}

// NeedsLease reports whether one of the Names needs Config.Lease.
func NeedsLease(name string) bool {
	return name == allLeaderFaults || slices.Contains(LeaderFaults(), name)
}

// Expand turns some of the Names into Config.Faults, for a broker and Config.Direct.
// A name that the broker rules out is an error, but "fleet" only leaves such scenarios out.
func Expand(names []string, traits broker.Traits, direct bool) (faults []string, err error) {
	possible := ScenariosOn(traits)
	lacksRelay := func(name string) bool { return direct && slices.Contains(NeedRelay, name) }
	for _, name := range names {
		switch {
		case name == allLeaderFaults:
			faults = append(faults, LeaderFaults()...)
		case name == allScenarios:
			faults = append(faults, slices.DeleteFunc(slices.Clone(possible), lacksRelay)...)
		case lacksRelay(name):
			return nil, fmt.Errorf("%s needs a relay, which the client of %s cannot be given", name, traits.Name)
		case slices.Contains(Scenarios(), name) && !slices.Contains(possible, name):
			return nil, fmt.Errorf("%s cannot be run on %s", name, traits.Name)
		default:
			faults = append(faults, name)
		}
	}
	return faults, nil
}
