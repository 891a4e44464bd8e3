package weir

import (
	"cmp"
	"fmt"
	"time"

	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/member"
)

// A Network picks timeouts that fit together.
type Network string

// The networks.
const (
	NetworkLAN Network = "lan" // a heartbeat each second, and a takeover within 10 s
	NetworkWAN Network = "wan" // a heartbeat each 5 s, and a session of 30 s
)

const (
	// lanSession is the shortest of the drivers' own defaults.
	lanSession = 6 * time.Second
	wanSession = 30 * time.Second

	minHeartbeat = 100 * time.Millisecond
	minSession   = time.Second
	maxSession   = 30 * time.Minute

	// Heartbeats in a session, and before a member may call itself a ghost. It takes two
	// for the news that all fail to go round.
	beatsInSession = 3
	beatsToGhost   = 3
)

func (c *Config) resolveTimeouts(p *problems) {
	ofURL, interval := c.Broker.Traits().SessionTimeout, time.Second
	if c.SessionTimeout != 0 && ofURL != 0 {
		p.add("SessionTimeout", "is also set by the broker's URL; keep one")
	} else if c.SessionTimeout != 0 && (c.SessionTimeout < minSession || c.SessionTimeout > maxSession) {
		p.add("SessionTimeout", fmt.Sprintf("is %v; use %v to %v", c.SessionTimeout, minSession, maxSession))
		return
	}
	switch c.Network = cmp.Or(c.Network, NetworkLAN); c.Network {
	case NetworkLAN:
	case NetworkWAN:
		if interval = member.MaxInterval; ofURL == 0 {
			c.SessionTimeout = cmp.Or(c.SessionTimeout, wanSession)
		}
	default:
		p.add("Network", fmt.Sprintf("is %q; use lan or wan", c.Network))
	}

	session := cmp.Or(ofURL, c.SessionTimeout, lanSession)
	switch c.HeartbeatInterval = cmp.Or(c.HeartbeatInterval, min(interval, session/beatsInSession)); {
	case c.HeartbeatInterval < minHeartbeat || c.HeartbeatInterval > member.MaxInterval:
		p.add("HeartbeatInterval", fmt.Sprintf("is %v; use %v to %v", c.HeartbeatInterval, minHeartbeat, member.MaxInterval))
		return
	case beatsInSession*c.HeartbeatInterval > session:
		p.add("HeartbeatInterval", fmt.Sprintf("is %v, so the broker would drop a member (after %v) before it has missed %d; lower it, or raise the session timeout",
			c.HeartbeatInterval, session, beatsInSession))
	}
	least := beatsToGhost * c.HeartbeatInterval
	if c.GhostAfter = cmp.Or(c.GhostAfter, least); c.GhostAfter < least {
		p.add("GhostAfter", fmt.Sprintf("is %v, too soon to know whether the others fail too; use at least %v, or lower the heartbeat interval", c.GhostAfter, least))
	}
}

func (c *Config) resolveMember(p *problems) {
	c.Env, c.Service = cmp.Or(c.Env, DefaultEnv), cmp.Or(c.Service, member.ServiceOf(c.Group))
	for _, name := range [][2]string{{"Env", c.Env}, {"Service", c.Service}} {
		if err := member.CheckName(name[1]); err != nil {
			p.add(name[0], fmt.Sprintf("is %.80q; %v", name[1], err))
		}
	}
	if len(c.AppVersion) > member.MaxText {
		p.add("AppVersion", fmt.Sprintf("has more than %d bytes", member.MaxText))
	}
	if c.Weight = cmp.Or(c.Weight, 1); !(c.Weight >= fleet.MinWeight && c.Weight <= fleet.MaxWeight) {
		p.add("Weight", fmt.Sprintf("is %v; use %v to %v", c.Weight, fleet.MinWeight, fleet.MaxWeight))
	}
	if c.Load == nil {
		c.Load = fleet.ProcessLoad()
	}
	c.resolveTimeouts(p)
}
