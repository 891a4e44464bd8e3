package mask

import (
	"math/rand/v2"
	"strings"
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

func TestSecretsLeavesSentencesAlone(t *testing.T) {
	for _, text := range []string{
		"basic plan has no SSO; invalid token: expired", "Basic authentication is off", "the bearer token is missing", "api_key: not found (token: Revoked.)",
	} {
		if got := Secrets(text); got != text {
			t.Errorf("%s became %s", text, got)
		}
	}
	for text, want := range map[string]string{
		"token: swordfish": "token: ***", "basic hunter": "basic ***", "token: expired-7f": "token: ***", "token: eXpIrEd": "token: ***",
		"password: expired": "password: ***", "token=expired": "token=***", `"token": "expired"`: `"token": "***"`,
		"Authorization: Basic plan": "Authorization: Basic ***", "bad bearer token: abc": "bad bearer token: ***",
	} {
		if got := Secrets(text); got != want {
			t.Errorf("%s became %s, not %s", text, got, want)
		}
	}
}

func TestNoSentenceUncoversASecret(t *testing.T) {
	const secret = "swordfish"
	pieces := []string{"basic ", "Bearer ", "token", "password", "api-key", ": ", ":", "=", " ", `"`, "; ", "plan", "expired", "not ", secret, secret}
	r := rand.New(rand.NewPCG(1, 1))
	for range 20_000 {
		var text string
		for range 2 + r.IntN(7) {
			text += pieces[r.IntN(len(pieces))]
		}
		strict := credential.ReplaceAllString(text, "${1}"+Sign)
		if got := Secrets(text); strings.Count(got, secret) > strings.Count(strict, secret) {
			t.Fatalf("%s became %s, where masking every value gives %s", text, got, strict)
		}
	}
}

func TestABodysWordsAreMaskedWhetherOrNotJSONEscapesThem(t *testing.T) {
	spellings := []string{`"张三"`, `"\u5f20\u4e09"`}
	for _, body := range spellings {
		for _, quoted := range spellings {
			text := "客户" + strings.Trim(quoted, `"`) + "不存在: " + quoted
			if got := Message(text, &broker.Message{Value: []byte(body)}); got != `客户***不存在: "***"` {
				t.Errorf("%s from the body %s is masked as %s", quoted, body, got)
			}
		}
	}
}
