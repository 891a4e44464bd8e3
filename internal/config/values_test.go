package config

import (
	"testing"
	"time"
)

func TestTimes(t *testing.T) {
	now := time.Date(2026, 3, 1, 16, 0, 0, 0, time.FixedZone("", 3600))
	for _, text := range []string{
		"2026-03-01T13:00:00Z", "2026-03-01t14:00:00.000+01:00", "2026-03-01 14:00", "2026/3/1 14:00:00", "2026-03-01 13:00 UTC",
		"1 Mar 2026 14:00", "march 1, 2026 15:00 +0200", "2h", "2H ago", "-120m",
	} {
		if got, err := ParseTime(text, now); err != nil || !got.Equal(now.Add(-2*time.Hour)) {
			t.Errorf("%q: %v, %v", text, got, err)
		}
	}
}
