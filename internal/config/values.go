package config

import (
	"errors"
	"fmt"
	"math"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/weir/weir"
	"github.com/weir/weir/fleet"
)

// This file has the parsers for Define. Their errors are shown after the name of the flag.

// ParseText accepts any text.
func ParseText(text string) (string, error) { return text, nil }

// withSeparators matches a number with its thousands set apart.
var withSeparators = regexp.MustCompile(`^\d{1,3}([,_ ]\d{3})+$`)

// StripSeparators turns a number such as 1,000,000 into bare digits, and returns any other text as it is.
func StripSeparators(text string) string {
	if withSeparators.MatchString(text) {
		return strings.NewReplacer(",", "", "_", "", " ", "").Replace(text)
	}
	return text
}

// ParseCount reads a whole number of at least 1.
func ParseCount(text string) (int, error) {
	n, err := strconv.Atoi(StripSeparators(text))
	if err != nil || n < 1 {
		return 0, fmt.Errorf("%q is not a whole number of at least 1", text)
	}
	return n, nil
}

// ParseRate reads a number of messages a second, such as 0.5 or 100/s.
func ParseRate(text string) (float64, error) {
	n, err := strconv.ParseFloat(StripSeparators(strings.TrimSuffix(text, "/s")), 64)
	if err != nil || math.IsInf(n, 0) {
		return 0, fmt.Errorf("%q is not a number of messages a second, such as 100 or 0.5", text)
	}
	return n, nil
}

// ParseDuration reads a duration above zero. Beside Go's units it takes whole days, such as 7d.
func ParseDuration(text string) (time.Duration, error) {
	normalized := strings.ToLower(strings.ReplaceAll(text, " ", ""))
	if days, err := strconv.ParseUint(strings.TrimSuffix(normalized, "d"), 10, 16); err == nil && strings.HasSuffix(normalized, "d") {
		normalized = fmt.Sprint(24*days, "h")
	}
	d, err := time.ParseDuration(normalized)
	if err != nil || d <= 0 {
		return 0, fmt.Errorf("%q is not a duration above zero with a unit, such as 250ms, 30s, 5m, 2h or 7d", text)
	}
	return d, nil
}

// parseDurationOrZero is ParseDuration for a flag that 0 turns off.
func parseDurationOrZero(text string) (time.Duration, error) {
	if d, err := time.ParseDuration(strings.ToLower(strings.ReplaceAll(text, " ", ""))); err == nil && d == 0 {
		return 0, nil
	}
	return ParseDuration(text)
}

// sizeWithUnit matches a number with a unit. It has no comma, which could be a decimal point or a thousands separator.
var sizeWithUnit = regexp.MustCompile(`^[\d.]+ ?[a-zA-Z]+$`)

// ParseBytes reads a size with a unit, such as 64MB.
func ParseBytes(text string) (int, error) {
	n, err := humanize.ParseBytes(text)
	if err != nil || !sizeWithUnit.MatchString(text) || n == 0 || n > math.MaxInt {
		return 0, fmt.Errorf("%q is not a size with a unit, such as 512KB or 64MB", text)
	}
	return int(n), nil
}

// OneOf returns a parser that accepts only these words, in any letter case.
func OneOf[T ~string](choices ...T) func(string) (T, error) {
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
	t, err := ParseTime(text, time.Now())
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

// ParseTime reads a date with an optional time and zone, or a duration, which counts back from now.
func ParseTime(text string, now time.Time) (time.Time, error) {
	if ago, err := ParseDuration(strings.TrimSuffix(strings.TrimPrefix(text, "-"), " ago")); err == nil {
		return now.Add(-ago), nil
	}
	normalized := strings.Replace(strings.ToUpper(text), " UTC", "Z", 1)
	for _, date := range dateLayouts {
		for _, clock := range clockLayouts {
			for _, zone := range zoneLayouts {
				if t, err := time.ParseInLocation(date+clock+zone, normalized, now.Location()); err == nil {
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

// ParseAddress reads HOST:PORT, or a bare port, which it puts on loopback.
func ParseAddress(text string) (string, error) {
	if _, err := strconv.ParseUint(text, 10, 16); err == nil {
		return "localhost:" + text, nil
	}
	return text, nil
}

// ParseWeight reads a member's weight.
func ParseWeight(text string) (float64, error) {
	n, err := strconv.ParseFloat(text, 64)
	if err != nil || !(n >= fleet.MinWeight && n <= fleet.MaxWeight) {
		return 0, fmt.Errorf("%q is not a number from %v to %v, such as 0.5; to give a member no work, use weir drain", text, fleet.MinWeight, fleet.MaxWeight)
	}
	return n, nil
}

// ParsePercent reads a number from 0 to 100, with or without a percent sign.
func ParsePercent(text string) (float64, error) {
	n, err := strconv.ParseFloat(strings.TrimSpace(strings.TrimSuffix(text, "%")), 64)
	if err != nil || !(n >= 0 && n <= 100) {
		return 0, fmt.Errorf("%q is not a percentage from 0 to 100, such as 5 or 0.5", text)
	}
	return n, nil
}

// ParseHeaderMatch reads NAME, NAME=VALUE or "NAME: VALUE", and returns it in one of the first two forms.
func ParseHeaderMatch(text string) (string, error) {
	if name, value, ok := cutPair(text); ok {
		text = name + "=" + value
	}
	return text, fleet.Canary{Header: text}.Check()
}

// cutPair splits text at its first "=" or ":", and trims the two halves.
func cutPair(text string) (name, value string, ok bool) {
	i := strings.IndexAny(text, "=:")
	if i < 0 {
		return "", "", false
	}
	return strings.TrimSpace(text[:i]), strings.TrimSpace(text[i+1:]), true
}

// parseOTLP reads the URL of an OpenTelemetry collector. Its error never quotes the URL, which may have a password.
func parseOTLP(text string) (*url.URL, error) {
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || strings.HasSuffix(u.Host, ":") || u.User != nil {
		return nil, errors.New("must look like http://HOST:4318; credentials go in OTEL_EXPORTER_OTLP_HEADERS")
	}
	if strings.Trim(u.Path, "/") == "" {
		u.Path = "/v1/traces"
	}
	return u, nil
}
