package handler

import (
	"errors"
	"testing"
)

func TestTransportErrorsAreTagged(t *testing.T) {
	type tags struct{ brokeOff, pings, header bool }
	for text, want := range map[string]tags{
		"http: server closed idle connection":                                   {brokeOff: true},
		"http2: client connection lost":                                         {pings: true},
		"http2: server sent GOAWAY; LastStreamID=1, ErrCode=ENHANCE_YOUR_CALM":  {pings: true, header: true},
		"stream error: stream ID 3; ENHANCE_YOUR_CALM; received from peer":      {header: true},
		"http2: request header list larger than peer's advertised limit":        {header: true},
		`net/http: HTTP/1.x transport connection broken: malformed HTTP status`: {},
	} {
		cause := errors.New(text)
		err := tagTransportError(cause)
		got := tags{brokeOff(err), errors.Is(err, errPingsFailed), errors.Is(err, errHeaderListRefused)}
		if got != want || err.Error() != text || !errors.Is(err, cause) {
			t.Errorf("%q became %q with %+v, want %+v", text, err, got, want)
		}
	}
}
