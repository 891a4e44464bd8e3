// Package timestamp judges the times that producers put on their messages.
package timestamp

import "time"

// Seconds that are read as milliseconds fall in January 1970, and microseconds some 50,000 years ahead.
var (
	earliest = time.Date(1971, 1, 1, 0, 0, 0, 0, time.UTC)
	latest   = time.Date(3000, 1, 1, 0, 0, 0, 0, time.UTC)
)

// IsPlausible is false for a time that is missing, zero or in the wrong unit.
func IsPlausible(t time.Time) bool { return t.After(earliest) && t.Before(latest) }
