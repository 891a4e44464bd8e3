package mask

import (
	"testing"

	"github.com/weir/weir/broker"
)

func TestMessage(t *testing.T) {
	const body = `{"name": "Zoë Doe", "cents": 500, "iban": "DE89370400440532013000"}`
	for text, want := range map[string]string{
		`HTTP 500: no account for Zoë`:             `HTTP 500: no account for ***`,
		`HTTP 422: {"input":{'cents':500}}`:        `HTTP 422: {"input":{'***':***}}`,
		`no tenant blue7`:                          `no tenant ***`,
		`bad iban DE8937040044...`:                 `bad *** ***...`,
		`dial postgres://app:hunter2@db/x`:         `dial postgres://***@db/x`,
		`refused Authorization: Bearer abc.def, x`: `refused Authorization: Bearer ***, x`,
		`{"api_key": "k-1"} db_password=p&y=1`:     `{"api_key": "***"} db_password=***&y=1`,
	} {
		if got := Message(text, &broker.Message{Value: []byte(body), Headers: []broker.Header{{Name: "tenant", Value: []byte("blue7")}}}); got != want {
			t.Errorf("%s became %s, not %s", text, got, want)
		}
	}
	if got := All("exit status 3: Zoë") + All("Zoë"); got != "exit status 3: ******" {
		t.Errorf("All gave %q", got)
	}
}
