package engine

import (
	"testing"
	"time"
)

func TestFrozenTimeDoesNotCountAgainstAHandler(t *testing.T) {
	var f freeze
	for now := watchInterval; now <= 10*time.Second; now += watchInterval {
		f.observe(now)
	}
	if got := f.discount(time.Second, 10*time.Second); got != 10*time.Second {
		t.Errorf("with no freeze, 10s has become %v", got)
	}
	f.observe(70 * time.Second)
	f.observe(71 * time.Second)
	if got := f.discount(9*time.Second, 71*time.Second); got != 11*time.Second {
		t.Errorf("for a call that was frozen for a minute, 71s has become %v", got)
	}
	if got := f.discount(70*time.Second, 71*time.Second); got != 71*time.Second {
		t.Errorf("for a call that began after the thaw, 71s has become %v", got)
	}
}
