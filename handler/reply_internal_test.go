package handler

import (
	"net/http"
	"testing"
	"testing/synctest"
	"time"
)

func TestRetryAfterAsADate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const want = 3 * 24 * time.Hour
		for _, layout := range []string{http.TimeFormat, "Monday, 02-Jan-06 15:04:05 GMT", time.ANSIC} {
			if date := time.Now().Add(want).UTC().Format(layout); retryAfter(date) != want {
				t.Errorf("%s: got %v, want %v", date, retryAfter(date), want)
			}
		}
	})
}
