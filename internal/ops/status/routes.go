package status

import (
	"fmt"
	"slices"
	"strings"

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

// hasDownRoute reports whether any route is down.
func (v *topicView) hasDownRoute() bool { return len(v.downRoutes()) > 0 }

// isOfDownRoute reports whether an error is that of a route which is down.
// A parking log keeps only an error's text, which begins with its route.
func (v *topicView) isOfDownRoute(e member.LastError) bool {
	return slices.ContainsFunc(v.downRoutes(), func(down member.LastError) bool {
		return e.Route == down.Route || strings.HasPrefix(e.Text, "route "+down.Route+": ")
	})
}

// awaitsRoute reports whether a route that is down explains a stuck message. One that came too early may wait for a message of that route.
func (v *topicView) awaitsRoute(m *Message) bool {
	return v.isOfDownRoute(m.cause) || m.State == member.TooEarly && v.hasDownRoute()
}

func hasRoute(errs []member.LastError, route string) bool {
	return slices.ContainsFunc(errs, func(e member.LastError) bool { return e.Route == route })
}

// failsOnlyOnRoutes reports whether a member's failures are those of some of its routes, while others may be well.
func (m topicMember) failsOnlyOnRoutes() bool { return m.Error.Route != "" && !m.Outage }

// checkRoutes names the routes that are down. The later checks leave out what that explains.
func (j *judge) checkRoutes(v *topicView) {
	for _, e := range v.downRoutes() {
		j.add(Degraded, CauseRouteDown, fmt.Sprintf("route %s is down%s, and its messages wait: %s", plain.Name(e.Route), j.onTopic(v.topic), firstLine(j.errorText(e))),
			"Fix that route's service. weir keeps its messages, and goes on by itself once it is back. Keys with no message for it are not held up.")
	}
}
