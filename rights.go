package weir

import (
	"errors"
	"fmt"
	"log/slog"
	"strings"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/base/advice"
)

// Plan returns all that c uses at its broker, with the least rights to each, for a group of up to
// so many members. It does no I/O, and needs no handler. The error is as that of New.
func (c Config) Plan(members int) (ops.Plan, error) {
	c.Handler, c.BatchHandler, c.BatchSize, c.Canary = Ignore, nil, 0, nil
	c, err := c.Resolve()
	if err != nil {
		return ops.Plan{}, err
	}
	return c.plan(members), nil
}

// plan is empty where the driver has none.
func (c *Config) plan(members int) ops.Plan {
	if planner, ok := c.Broker.(ops.Planner); ok {
		return planner.Plan(new(c.subscription()), members)
	}
	return ops.Plan{}
}

// checkRenamed refuses names under which one topic's replays or locks would be another's.
func (c *Config) checkRenamed(p *problems) {
	traits := c.Broker.Traits()
	if len(traits.Names) == 0 || len(*p) > 0 {
		return
	}
	seen := map[string]ops.Resource{}
	for _, r := range c.plan(1).Resources {
		other, twice := seen[r.String()]
		switch err := traits.CheckName(r.Name); {
		case err != nil && traits.Names[r.Role] != "":
			p.add("Names", fmt.Sprintf("makes %s %q: %v", r.Role, r.Name, err))
		case twice && other.Role == r.Role && r.Role != "":
			p.add("Names", fmt.Sprintf("gives %q and %q the same %s, %q; put a placeholder such as {topic} into that name", other.Of, r.Of, r.Role, r.Name))
		case twice && other.Role != r.Role:
			p.add("Names", fmt.Sprintf("would use %s both for %s and for %s; give each a name of its own", &r, other.Uses[0], r.Uses[0]))
		}
		seen[r.String()] = r
	}
}

// renamed lists, for a dead letter, the names that a replay must know.
func renamed(names broker.Names) string {
	var set []string
	for _, role := range broker.ReplayRoles {
		if name := names[role]; name != "" {
			set = append(set, string(role)+"="+name)
		}
	}
	return strings.Join(set, ",")
}

type lack struct {
	use broker.Use
	of  string
}

// PermissionMissing says each thing once.
func (s sink) PermissionMissing(use broker.Use, of string, cause error) {
	if cause == nil {
		s.lacks.Delete(lack{use, of})
		return
	}
	if _, said := s.lacks.LoadOrStore(lack{use, of}, true); said {
		return
	}
	reduced, effect := advice.WithoutPermission(use)
	attrs := []slog.Attr{slog.String("reduced", reduced), slog.String("effect", effect)}
	if needs := s.cfg.plan(1).Needs(use, of); needs != "" {
		attrs = append(attrs, slog.String("grant", needs))
	}
	s.log.LogAttrs(s.ctx, slog.LevelWarn, "a right is missing for "+string(use)+"; consuming goes on; weir setup creates what does not exist, and with --print lists all rights",
		append(attrs, slog.Any("error", cause))...)
}

func (e *engine) lacksFeed(feed broker.Feed, cause error) {
	use := broker.ForHeartbeats
	if feed == broker.Commands {
		use = broker.ForCommands
	}
	sink{e}.PermissionMissing(use, "", cause)
}

// prepareDeadLetters is called once for each topic.
func (e *engine) prepareDeadLetters(topic string) {
	err := e.letters.prepare(e.ctx, topic)
	if prober, ok := e.cfg.Broker.(ops.Prober); ok && err == nil {
		if err = prober.MayPublish(e.ctx, e.cfg.deadLetterOf(topic)); !errors.Is(err, broker.ErrDenied) {
			return
		}
	}
	if errors.Is(err, broker.ErrDenied) {
		sink{e}.PermissionMissing(broker.ForDeadLetters, topic, err)
	} else if err != nil && e.ctx.Err() == nil {
		e.log.Error("cannot create the destination for dead letters; a message that needs it will be held until it exists",
			"topic", topic, "destination", e.cfg.deadLetterOf(topic), "error", err)
	}
}
