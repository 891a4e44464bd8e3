package broker

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
)

// MaxPattern is the most bytes in a topic pattern.
const MaxPattern = 1000

// ErrNoMatch is why a member waits while its Pattern takes no topic.
var ErrNoMatch = errors.New("no topic matches the pattern, which has to match a whole name")

// A TopicLister is a Broker that can list its topics. Its Consume takes a Subscription with a Pattern.
type TopicLister interface {
	// ListTopics returns the names of the topics that the user may see, without those that the broker keeps for itself.
	ListTopics(ctx context.Context) ([]string, error)
}

// A Pattern chooses a group's topics by their names.
//
// A Consumer treats all of them as one topic, which has the pattern's Name: it judges the handler, shares
// out the work and counts for the pattern as a whole. Claims and messages keep the names of their own topics.
type Pattern struct {
	expr   string
	prefix string
	whole  *regexp.Regexp
	own    *regexp.Regexp // matches dead letters and weir's other topics

	noMatch error

	// marks is what follows a destination of dead letters in the name of its tombstones' topic.
	marks string

	// DeadLetter is where the dead letters go. It may have the placeholder {topic}.
	DeadLetter string
}

// NewPattern compiles a group's pattern, in the syntax of package regexp. deadLetter is the user's choice,
// which may have placeholders, or is empty for the default. Errors continue a sentence about expr.
func (t Traits) NewPattern(expr, group, deadLetter string) (*Pattern, error) {
	if len(expr) > MaxPattern {
		return nil, fmt.Errorf("has more than %d bytes", MaxPattern)
	}
	plain, err := regexp.Compile(expr)
	var whole *regexp.Regexp
	if err == nil {
		whole, err = regexp.Compile(`^(?:` + expr + `)$`)
	}
	if bad, ok := errors.AsType[*syntax.Error](err); ok {
		return nil, fmt.Errorf("is %#q, which is not a regular expression: %s in %#q; one looks like tenant-.*", expr, bad.Code, bad.Expr)
	}

	p := &Pattern{expr: expr, whole: whole, marks: t.Join("", "weir", string(RoleMarks)), DeadLetter: t.SharedDeadLetterName(group)}
	p.prefix, _ = plain.LiteralPrefix()
	p.noMatch = ErrNoMatch
	if meant := FromGlob(expr); meant != "" {
		p.noMatch = fmt.Errorf("%w; it is a regular expression and not a glob, so you may mean %s", ErrNoMatch, meant)
	}
	if deadLetter != "" {
		p.DeadLetter = t.Canonical(Scope{Group: group}.Fill(deadLetter))
	}
	p.own = t.ownNames(group, p.DeadLetter)
	return p, nil
}

// NoMatch returns ErrNoMatch, with a hint if the pattern looks like a glob.
func (p *Pattern) NoMatch() error { return p.noMatch }

// FromGlob returns the regular expression for a name with stars in it, such as tenant-*. It returns "" for any
// other text, and for one that has .* and so reads as a regular expression already.
func FromGlob(text string) string {
	if !strings.Contains(text, "*") || strings.Contains(text, ".*") || strings.ContainsAny(text, `\()[]{}|+?^$`) {
		return ""
	}
	return strings.ReplaceAll(regexp.QuoteMeta(text), `\*`, ".*")
}

// SharedDeadLetterName returns the default destination of the dead letters of a group that has a Pattern.
func (t Traits) SharedDeadLetterName(group string) string { return t.Join(group, "weir", "dlq") }

// ownNames returns an expression for the default names of all that weir creates for any group, and for this group's
// other names. It also has the usual endings of other programs' dead letters.
func (t Traits) ownNames(group, deadLetter string) *regexp.Regexp {
	separator := regexp.QuoteMeta(t.Join("", ""))
	const shard = `(\.\d+(\.slice\.\d+\.of\.\d+)?)?` // ends the name of a parking log on Pulsar
	names := []string{
		`.*[.-](?i:dlq|dlt)`, `.*-RETRY`,
		`.*` + separator + `(retry|parked` + shard + `)`,
		`.*` + separator + `weir` + separator + `(heartbeats|summaries|commands|marks|state)`,
		expressionOf(deadLetter, group),
	}
	for role, template := range t.Names {
		name := expressionOf(t.Canonical(template), group)
		if role == RoleParked {
			name += shard
		}
		names = append(names, name)
	}
	return regexp.MustCompile(`^(?:` + strings.Join(names, "|") + `)$`)
}

// expressionOf returns a regular expression for the names that a template gives a group.
func expressionOf(template, group string) string {
	literals := placeholder.Split(strings.ToValidUTF8(Scope{Group: group}.Fill(template), "?"), -1)
	for i, literal := range literals {
		literals[i] = regexp.QuoteMeta(literal)
	}
	return strings.Join(literals, ".+")
}

// Name returns the expression between slashes, which is not the name of any topic.
func (p *Pattern) Name() string { return "/" + p.expr + "/" }

// PatternIn returns the expression of a Pattern's Name. It returns false for the name of a topic.
func PatternIn(name string) (expr string, ok bool) {
	if len(name) < 3 || name[0] != '/' || name[len(name)-1] != '/' {
		return "", false
	}
	return name[1 : len(name)-1], true
}

// Prefix returns what all matching names begin with, as far as that is known.
func (p *Pattern) Prefix() string { return p.prefix }

// Takes reports whether a name matches as a whole, and is not that of dead letters or of one of weir's other topics.
func (p *Pattern) Takes(topic string) bool {
	return p.whole.MatchString(topic) && !p.own.MatchString(topic)
}

// Select returns, sorted, those of a broker's topics that the pattern takes, and those that match and are left out.
// It goes further than Takes: a topic that has a topic of tombstones beside it holds dead letters, whatever it is called.
func (p *Pattern) Select(all []string) (taken, leftOut []string) {
	all = slices.Compact(slices.Sorted(slices.Values(all)))
	for _, topic := range all {
		if !p.whole.MatchString(topic) {
			continue
		}
		if _, hasMarks := slices.BinarySearch(all, topic+p.marks); hasMarks || p.own.MatchString(topic) {
			leftOut = append(leftOut, topic)
		} else {
			taken = append(taken, topic)
		}
	}
	return taken, leftOut
}

// List returns the topics that the pattern takes at a broker now.
func (p *Pattern) List(ctx context.Context, b TopicLister) ([]string, error) {
	all, err := b.ListTopics(ctx)
	taken, _ := p.Select(all)
	return taken, err
}

// SharedScope is the Scope of a topic that all topics of a group's Pattern share.
func SharedScope(group string) Scope { return Scope{Topic: "weir-pattern", Group: group} }
