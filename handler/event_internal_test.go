package handler

import (
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/verify/testkit"
)

// randomText is made of what matters to JSON and to percent-encoding.
func randomText(r *rand.Rand) string {
	pieces := []string{`"`, `"`, `\`, `\"`, `\\`, " ", "\n", "\x00", "\x7f", "\xff", "é", "\u2028", "%", "<", "a", "1", "{", "}", "[", "]", ":", ","}
	var text strings.Builder
	for range r.IntN(6) {
		text.WriteString(pieces[r.IntN(len(pieces))])
	}
	return text.String()
}

func TestEncodingJSONReadsEachEventAsItsMessage(t *testing.T) {
	r := rand.New(rand.NewPCG(2, 3))
	enc := eventEncoder{defaultType: DefaultContentType}
	for range 5000 {
		value, err := json.MarshalIndent(map[string][]string{randomText(r): {randomText(r), randomText(r)}}, " ", "\t")
		testkit.Must(t, err)
		if r.IntN(2) == 0 {
			value = []byte(randomText(r))
		}
		own := strings.ToValidUTF8(randomText(r), "")
		m := &weir.Message{Topic: own, ID: "id" + randomText(r), Key: []byte(randomText(r)), Value: value, Headers: []weir.Header{
			{Name: "ce_id", Value: []byte("1")}, {Name: "ce_type", Value: []byte("t")}, {Name: "ce_source", Value: []byte("s")}, {Name: "ce_own", Value: []byte(own)},
		}}
		text := enc.appendBatch(t.Context(), nil, []*weir.Message{{}, m})

		var events []struct {
			WeirTopic, WeirID, WeirKey, Own string
			Data                            json.RawMessage
			DataBase64                      []byte `json:"data_base64"`
		}
		if err := json.Unmarshal(text, &events); err != nil || !utf8.Valid(text) || bytes.Contains(text, []byte("\n")) {
			t.Fatalf("%q is not one line of JSON: %v", text, err)
		}
		e := events[1]
		id, idErr := url.PathUnescape(e.WeirID)
		key, keyErr := url.PathUnescape(e.WeirKey)
		testkit.Must(t, idErr, keyErr)
		testkit.Equal(t, "the attributes", [...]string{e.WeirTopic, e.Own, id, key}, [...]string{own, own, m.ID, string(m.Key)})

		var compact bytes.Buffer
		want := [...]string{"", string(value)}
		if utf8.Valid(value) && json.Compact(&compact, value) == nil {
			want = [...]string{compact.String(), ""}
		}
		testkit.Equal(t, "the data", [...]string{string(e.Data), string(e.DataBase64)}, want)
	}
}

func TestJSONThatNestsTooDeeplyIsSentInBase64(t *testing.T) {
	enc := eventEncoder{defaultType: DefaultContentType}
	for body, want := range map[string]string{
		strings.Repeat("[", 10_001) + strings.Repeat("]", 10_001): `"data_base64":`,
		"[" + strings.Repeat("[],", 20_000) + "1]":                `"data":`,
	} {
		testkit.Contains(t, string(enc.appendEvent(t.Context(), nil, &weir.Message{Value: []byte(body)})), want)
	}
}

func TestAFieldsNameIsCanonical(t *testing.T) {
	r := rand.New(rand.NewPCG(6, 7))
	for range 1000 {
		name := randomText(r) + "-aB_c-" + randomText(r)
		testkit.Equal(t, "the field", fieldOf(name), http.CanonicalHeaderKey("Weir-"+escape(name, plainInName)))
	}
}

func TestTimesHaveMilliseconds(t *testing.T) {
	r := rand.New(rand.NewPCG(4, 5))
	for range 1000 {
		at := time.Unix(r.Int64N(1<<38)-1<<35, r.Int64N(1e9)).In(time.FixedZone("", 3600))
		testkit.Equal(t, "the time", timeText(at), at.UTC().Format("2006-01-02T15:04:05.000Z"))
	}
}
