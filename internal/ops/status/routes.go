package status

import (
	"fmt"
	"slices"

	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/base/plain"
	"github.com/weir/weir/internal/member"
)

// downRoutes returns the last error of each route that is down on a member that takes work.
func (v *topicView) downRoutes() (down []member.LastError) {
	for _, m := range v.members {
		for _, e := range m.DownRoutes {
			if m.status() != fleet.Ghost && !hasRoute(down, e.Route) {
				down = append(down, e)
			}
		}
	}
	return down
}

func hasRoute(errs []member.LastError, route string) bool {
	return slices.ContainsFunc(errs, func(e member.LastError) bool { return e.Route == route })
}

// failsOnlyOnRoutes reports whether a member's failures are those of some of its routes, while others may be well.
func (m topicMember) failsOnlyOnRoutes() bool { return m.Error.Route != "" && !m.Outage }

// checkRoutes reports whether a route is down, which explains the topic's backlog. It names the other routes' stuck messages too.
func (j *judge) checkRoutes(v *topicView) bool {
	down := v.downRoutes()
	for _, e := range down {
		j.add(Degraded, CauseRouteDown, fmt.Sprintf("route %s is down%s, and its messages wait: %s", plain.Name(e.Route), j.onTopic(v.topic), firstLine(j.errorText(e))),
			"Fix that route's service. Nothing is being lost: weir keeps trying it, and goes on by itself once it is back. "+
				"Keys with no message for it are not held up.")
	}
	if len(down) == 0 {
		return false
	}
	j.checkStuck(v, filter(j.stuckOn(v), func(m Message) bool { return !hasRoute(down, m.cause.Route) && m.State != member.TooEarly }))
	return true
}
