package main

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/weir/weir"
	"github.com/weir/weir/fleet"
)

// A value is a flag that parse reads into a variable.
type value[T any] struct {
	into    *T
	parse   func(string) (T, error)
	kind    string
	text    string
	choices []string // for the shell to offer
}

func (v *value[T]) String() string { return v.text }
func (v *value[T]) Type() string   { return v.kind }

func (v *value[T]) Set(text string) (err error) {
	v.text = strings.TrimSpace(text)
	*v.into, err = v.parse(v.text)
	return err
}

// define adds a flag. Its default is only shown: the library fills it in.
func define[T any](flags *pflag.FlagSet, into *T, parse func(string) (T, error), name, kind, shown, usage string) {
	flags.Var(&value[T]{into: into, parse: parse, kind: kind, text: shown}, name, usage)
}

// defineChoice adds a flag that is one of some words, of which the first is the default.
func defineChoice[T ~string](flags *pflag.FlagSet, into *T, name, kind, usage string, choices ...T) {
	v := &value[T]{into: into, parse: oneOf(choices...), kind: kind, text: string(choices[0])}
	for _, choice := range choices {
		v.choices = append(v.choices, string(choice))
	}
	flags.Var(v, name, usage)
}

func (v *value[T]) offers() []string { return v.choices }

func completeChoices(cmd *cobra.Command) {
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		if v, ok := f.Value.(interface{ offers() []string }); ok && v.offers() != nil {
			_ = cmd.RegisterFlagCompletionFunc(f.Name, cobra.FixedCompletions(v.offers(), cobra.ShellCompDirectiveNoFileComp)) // the flag exists
		}
	})
	for _, below := range cmd.Commands() {
		completeChoices(below)
	}
}

func parseText(text string) (string, error) { return text, nil }

// grouped matches a number with its thousands set apart.
var grouped = regexp.MustCompile(`^\d{1,3}([,_ ]\d{3})+$`)

func ungroup(text string) string {
	if grouped.MatchString(text) {
		return strings.NewReplacer(",", "", "_", "", " ", "").Replace(text)
	}
	return text
}

func parseCount(text string) (int, error) {
	n, err := strconv.Atoi(ungroup(text))
	if err != nil || n < 1 {
		return 0, fmt.Errorf("%q is not a whole number of at least 1", text)
	}
	return n, nil
}

func parseRate(text string) (float64, error) {
	n, err := strconv.ParseFloat(ungroup(strings.TrimSuffix(text, "/s")), 64)
	if err != nil || math.IsInf(n, 0) {
		return 0, fmt.Errorf("%q is not a number of messages a second, such as 100 or 0.5", text)
	}
	return n, nil
}

func parseDuration(text string) (time.Duration, error) {
	spelled := strings.ToLower(strings.ReplaceAll(text, " ", ""))
	if days, err := strconv.ParseUint(strings.TrimSuffix(spelled, "d"), 10, 16); err == nil && strings.HasSuffix(spelled, "d") {
		spelled = fmt.Sprint(24*days, "h")
	}
	d, err := time.ParseDuration(spelled)
	if err != nil || d <= 0 {
		return 0, fmt.Errorf("%q is not a duration above zero with a unit, such as 250ms, 30s, 5m, 2h or 7d", text)
	}
	return d, nil
}

// size matches a number with a unit. A comma could be of either kind.
var size = regexp.MustCompile(`^[\d.]+ ?[a-zA-Z]+$`)

func parseBytes(text string) (int, error) {
	n, err := humanize.ParseBytes(text)
	if err != nil || !size.MatchString(text) || n == 0 || n > math.MaxInt {
		return 0, fmt.Errorf("%q is not a size with a unit, such as 512KB or 64MB", text)
	}
	return int(n), nil
}

func oneOf[T ~string](choices ...T) func(string) (T, error) {
	return func(text string) (T, error) {
		if choice := T(strings.ToLower(text)); slices.Contains(choices, choice) {
			return choice, nil
		}
		return "", fmt.Errorf("%q is not one of %v", text, choices)
	}
}

func parseStart(text string) (weir.Start, error) {
	switch strings.ToLower(text) {
	case "earliest":
		return weir.StartEarliest(), nil
	case "latest":
		return weir.StartLatest(), nil
	case "none":
		return weir.StartNone(), nil
	}
	t, err := parseTime(text, time.Now())
	if err != nil {
		return weir.Start{}, fmt.Errorf("%w; or use earliest, latest or none", err)
	}
	return weir.StartAt(t), nil
}

// The spellings of a time that cannot be misread. Without a zone it is local.
var (
	dateLayouts  = []string{"2006-1-2", "2006/1/2", "2006.1.2", "2 Jan 2006", "2 January 2006", "2-Jan-2006", "Jan 2, 2006", "January 2, 2006"}
	clockLayouts = []string{"", " 15:04", " 15:04:05", "T15:04", "T15:04:05"}
	zoneLayouts  = []string{"", "Z07:00", " Z07:00", "Z0700", " Z0700"}
	yearLast     = regexp.MustCompile(`^\d{1,2}[/.-]\d{1,2}[/.-]\d{2,4}`)
)

// parseTime also takes a duration, which counts back from now.
func parseTime(text string, now time.Time) (time.Time, error) {
	if ago, err := parseDuration(strings.TrimSuffix(strings.TrimPrefix(text, "-"), " ago")); err == nil {
		return now.Add(-ago), nil
	}
	spelled := strings.Replace(strings.ToUpper(text), " UTC", "Z", 1)
	for _, date := range dateLayouts {
		for _, clock := range clockLayouts {
			for _, zone := range zoneLayouts {
				if t, err := time.ParseInLocation(date+clock+zone, spelled, now.Location()); err == nil {
					return t, nil
				}
			}
		}
	}
	if yearLast.MatchString(text) {
		return time.Time{}, fmt.Errorf("%q could have the day or the month first; write the year first, as in 2026-03-01 14:00", text)
	}
	return time.Time{}, fmt.Errorf("%q is not a time such as 2026-03-01T14:00:00Z, 2026-03-01 14:00 or 2h (ago)", text)
}

// parseAddress takes a bare port to be on loopback.
func parseAddress(text string) (string, error) {
	if _, err := strconv.ParseUint(text, 10, 16); err == nil {
		return "localhost:" + text, nil
	}
	return text, nil
}

func parseWeight(text string) (float64, error) {
	n, err := strconv.ParseFloat(text, 64)
	if err != nil || !(n >= fleet.MinWeight && n <= fleet.MaxWeight) {
		return 0, fmt.Errorf("%q is not a number from %v to %v, such as 0.5; to give a member no work, use weir drain", text, fleet.MinWeight, fleet.MaxWeight)
	}
	return n, nil
}

func parsePercent(text string) (float64, error) {
	n, err := strconv.ParseFloat(strings.TrimSpace(strings.TrimSuffix(text, "%")), 64)
	if err != nil || !(n >= 0 && n <= 100) {
		return 0, fmt.Errorf("%q is not a percentage from 0 to 100, such as 5 or 0.5", text)
	}
	return n, nil
}

// parseTag also takes "NAME: VALUE", as headers are written elsewhere.
func parseTag(text string) (string, error) {
	if i := strings.IndexAny(text, "=:"); i >= 0 {
		text = strings.TrimSpace(text[:i]) + "=" + strings.TrimSpace(text[i+1:])
	}
	return text, fleet.Canary{Header: text}.Check()
}
