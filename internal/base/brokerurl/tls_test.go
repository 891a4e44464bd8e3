package brokerurl

import (
	"crypto/tls"
	"fmt"
	"strings"
	"testing"
)

func TestAFixIsAddedOnce(t *testing.T) {
	explained := ExplainTLS(tls.RecordHeaderError{Msg: "no handshake"})
	again := ExplainTLS(fmt.Errorf("topic: %w", explained))
	if n := strings.Count(fmt.Sprint(again), "this port does not speak TLS"); n != 1 {
		t.Errorf("%q has the fix %d times", again, n)
	}
}
