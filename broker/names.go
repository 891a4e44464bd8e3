package broker

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/weir/weir/internal/base/suggest"
)

// A Role is what one of weir's own topics, queues or exchanges is for. Each driver has some of these.
type Role string

// The roles, as users write them. docs/guides/setup.md says which broker has which. RoleMarks holds the
// tombstones of dead letters, and RoleSeat is a lock on ActiveMQ.
const (
	RoleHeartbeats        Role = "heartbeats"
	RoleSummaries         Role = "summaries"
	RoleCommands          Role = "commands"
	RoleHistory           Role = "history"
	RoleMember            Role = "member"
	RoleHeartbeatExchange Role = "heartbeat-exchange"
	RoleCommandExchange   Role = "command-exchange"
	RoleRetry             Role = "retry"
	RoleParked            Role = "parked"
	RoleMarks             Role = "marks"
	RoleReader            Role = "reader"
	RoleCollector         Role = "collector"
	RoleState             Role = "state"
	RoleSeat              Role = "seat"
	RoleLock              Role = "lock"
	RoleMarker            Role = "marker"
	RoleShelf             Role = "shelf"
	RoleShard             Role = "shard"
	RoleSurge             Role = "surge"
	RoleCanary            Role = "canary"
	RoleRouting           Role = "routing"
)

// Names replace a driver's default names, as in {"retry": "payments.{topic}.retry"}. A name may have the
// placeholders {topic} or {queue}, {group} and {dead-letter}, where its role has those. All members of a
// group, and the tools that look into it, need the same Names.
type Names map[Role]string

// A Scope is the topic, group or dead-letter destination that a name belongs to. It fills the name's
// placeholders.
type Scope struct{ Topic, Group, DeadLetter string }

// The scopes that a role can have, for Names.Check.
var (
	OfBroker     = Scope{}
	OfGroup      = Scope{Group: "g"}
	OfTopic      = Scope{Topic: "t"}
	OfBoth       = Scope{Topic: "t", Group: "g"}
	OfDeadLetter = Scope{DeadLetter: "d"}
)

var placeholder = regexp.MustCompile(`\{[^{}]*\}`)

func (s Scope) valueOf(placeholder string) string {
	switch strings.ToLower(placeholder) {
	case "{topic}", "{queue}":
		return s.Topic
	case "{group}":
		return s.Group
	case "{dead-letter}":
		return s.DeadLetter
	}
	return ""
}

// Fill replaces the placeholders in template. It leaves alone any that s has no value for.
func (s Scope) Fill(template string) string {
	if !strings.Contains(template, "{") {
		return template
	}
	return placeholder.ReplaceAllStringFunc(template, func(p string) string { return cmp.Or(s.valueOf(p), p) })
}

// Of returns the name that is set for a role, or else standard.
func (n Names) Of(role Role, s Scope, standard string) string {
	return cmp.Or(s.Fill(n[role]), standard)
}

// Check returns an error for each name that has an unknown role or placeholder, or that the broker would
// refuse. It takes the roles that a driver has, and the driver's check of a name.
func (n Names) Check(roles map[Role]Scope, checkName func(string) error) error {
	var known []string
	for _, role := range slices.Sorted(maps.Keys(roles)) {
		known = append(known, string(role))
	}
	var errs []error
	for _, role := range slices.Sorted(maps.Keys(n)) {
		scope, has := roles[role]
		if !has {
			errs = append(errs, fmt.Errorf("there is nothing to rename with the role %.60q; %s", role, suggest.Hint(string(role), known, "this broker has "+strings.Join(known, ", "))))
			continue
		}
		sample := scope.Fill(n[role])
		if strings.ContainsAny(sample, "{}") {
			usable := slices.DeleteFunc([]string{"{topic}", "{group}", "{dead-letter}"}, func(p string) bool { return scope.valueOf(p) == "" })
			errs = append(errs, fmt.Errorf("the name for %s is %.300q, and its placeholders can be %s", role, n[role], cmp.Or(strings.Join(usable, " and "), "none")))
		} else if err := checkName(sample); err != nil {
			errs = append(errs, fmt.Errorf("the name for %s is %.300q: %w", role, n[role], err))
		}
	}
	return errors.Join(errs...)
}

// ReplayRoles are the roles on which a replay must agree with the members. Under other names it would go
// astray, or be made twice.
var ReplayRoles = []Role{RoleMarks, RoleRetry}

// ExchangePrefix begins a destination for dead letters that is an exchange: exchange:NAME[/KEY].
const ExchangePrefix = "exchange:"
