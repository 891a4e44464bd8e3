package handler

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/base/suggest"
)

// A Rule gives an outcome to the HTTP statuses or exit codes From to To. Where rules overlap, the narrower
// one holds. The defaults are rules too, so one for 400 to 499 leaves 429 postponed, unless that has its own.
type Rule struct {
	From, To int
	Outcome  weir.Outcome
}

// A codeKind is HTTP statuses or exit codes: their range, and what they mean by default.
type codeKind struct {
	name     string
	from, to int
	defaults []Rule
}

var (
	statuses = codeKind{"an HTTP status", 200, 599, []Rule{
		{200, 299, weir.OutcomeDone}, {422, 422, weir.OutcomePermanent}, {425, 425, weir.OutcomeTooEarly},
		{429, 429, weir.OutcomePostponed}, {503, 503, weir.OutcomePostponed},
	}}

	// These are EX_DATAERR, EX_UNAVAILABLE and EX_TEMPFAIL, from sysexits.h.
	exitCodes = codeKind{"an exit code", 0, 255, []Rule{
		{0, 0, weir.OutcomeDone}, {65, 65, weir.OutcomePermanent}, {69, 69, weir.OutcomeTooEarly}, {75, 75, weir.OutcomePostponed},
	}}

	outcomeNames = []string{"done", "failed", "permanent", "postponed", "too-early", string(OutcomeFenced)}
)

// ParseRule reads CODE=OUTCOME, where CODE is such as 409, 400-404 or 4xx.
func ParseRule(text string) (Rule, error) {
	codes, outcome, _ := strings.Cut(strings.Replace(strings.ToLower(text), ":", "=", 1), "=")
	codes = strings.TrimSpace(codes)
	outcome = outcomeName(outcome)
	from, to, isRange := strings.Cut(codes, "-")
	if class, ok := strings.CutSuffix(codes, "xx"); ok && len(class) == 1 {
		from, to = class+"00", class+"99"
	} else if !isRange {
		to = from
	}
	first, fromErr := strconv.Atoi(strings.TrimSpace(from))
	last, toErr := strconv.Atoi(strings.TrimSpace(to))
	if fromErr != nil || toErr != nil || outcome == "" {
		return Rule{}, fmt.Errorf("%q is not CODE=OUTCOME, such as 409=done, 400-404=permanent or 5xx=postponed", text)
	}
	return Rule{first, last, weir.Outcome(outcome)}, nil
}

var wordSeparators = strings.NewReplacer(" ", "-", "_", "-")

// outcomeName returns the usual spelling of an outcome, such as too-early for "Too early".
func outcomeName(text string) string {
	return wordSeparators.Replace(strings.ToLower(strings.TrimSpace(text)))
}

func (r Rule) String() string {
	if r.From == r.To {
		return fmt.Sprintf("%d=%s", r.From, r.Outcome)
	}
	return fmt.Sprintf("%d-%d=%s", r.From, r.To, r.Outcome)
}

// rules are in the order in which they are tried.
type rules []Rule

// with checks the user's rules, and returns them together with the defaults, the narrowest first.
func (s codeKind) with(own []Rule) (rules, error) {
	if most := s.to - s.from + 1; len(own) > most {
		return nil, fmt.Errorf("there are more than %d rules", most)
	}
	for i, r := range own {
		if r.From < s.from || r.To > s.to || r.From > r.To {
			return nil, fmt.Errorf("the rule %q: %s is from %d to %d, and a range begins with the lower", r, s.name, s.from, s.to)
		}
		if !slices.Contains(outcomeNames, string(r.Outcome)) {
			return nil, fmt.Errorf("the rule %q names no outcome; %s", r, suggest.Hint(string(r.Outcome), outcomeNames, "use "+strings.Join(outcomeNames, ", ")))
		}
		for _, other := range own[:i] {
			overlap := other.From <= r.To && r.From <= other.To
			equallyNarrow := other.To-other.From == r.To-r.From
			if overlap && equallyNarrow && other.Outcome != r.Outcome {
				return nil, fmt.Errorf("the rules %q and %q disagree; keep one", other, r)
			}
		}
	}
	all := slices.Concat(own, s.defaults)
	slices.SortStableFunc(all, func(a, b Rule) int { return cmp.Compare(a.To-a.From, b.To-b.From) })
	return all, nil
}

// outcomeOf returns the outcome of the first rule that covers code. Without one, the attempt has failed.
func (r rules) outcomeOf(code int) weir.Outcome {
	for _, rule := range r {
		if rule.From <= code && code <= rule.To {
			return rule.Outcome
		}
	}
	return weir.OutcomeFailed
}

// names reports whether a rule is for this code alone.
func (r rules) names(code int) bool {
	return slices.ContainsFunc(r, func(rule Rule) bool { return rule.From == code && rule.To == code })
}

// askForStatus is askFor for an HTTP status. A 429 that postpones also says that the service limits its rate.
func askForStatus(status int, outcome weir.Outcome, cause error, retryAfter time.Duration) error {
	if status == http.StatusTooManyRequests && outcome == weir.OutcomePostponed {
		return throttle(cause, retryAfter)
	}
	return askFor(outcome, cause, retryAfter)
}

// askFor returns cause as the error that gives an attempt this outcome, which is not done.
func askFor(outcome weir.Outcome, cause error, retryAfter time.Duration) error {
	switch outcome {
	case weir.OutcomePermanent:
		return weir.Permanent(cause)
	case weir.OutcomeTooEarly:
		return taggedError{cause, weir.NotYet}
	case weir.OutcomePostponed:
		return postpone(cause, retryAfter)
	case OutcomeFenced:
		return fenced(cause, retryAfter)
	default:
		return cause
	}
}
