package spell

import (
	"math/rand/v2"
	"strings"
	"testing"
	"unicode/utf8"
)

const rawUUID = "\x55\x0e\x84\x00\xe2\x9b\x41\xd4\xa7\x16\x44\x66\x55\x44\x00\x00"

func TestSpellings(t *testing.T) {
	for b, want := range map[string]string{
		"cart-81": "cart-81", "订单 7": "订单 7", "": "(none)", "(none)": "base64:KG5vbmUp", "a ": "base64:YSA=",
		"\x00\x00\x00\x80": "base64:AAAAgA==", "\x00\x00\x00\xc8": "base64:AAAAyA==", rawUUID: "base64:VQ6EAOKbQdSnFkRmVUQAAA==",
	} {
		if got := Bytes(b); got != want {
			t.Errorf("%q is spelled %s, not %s", b, got, want)
		}
	}
}

func TestASpellingPicksItsBytesAndNoOthers(t *testing.T) {
	pieces := []string{"a", "é", " ", "\n", "\x00", "\x80", "\xc8", "\ufffd", "\u202e", "base64:", "QQ==", None, "...", "...~0123456789ab", strings.Repeat("x", 70), strings.Repeat("长", 90)}
	r := rand.New(rand.NewPCG(1, 1))
	random := func() (b string) {
		for range r.IntN(5) {
			b += pieces[r.IntN(len(pieces))]
		}
		return b
	}
	for range 3000 {
		b := random()
		other := b + pieces[r.IntN(len(pieces))]
		reported := Short(knownOf(b), 128)
		for _, spelling := range []string{Bytes(b), Short(b, 128), Shorten(Short(b, 128), 40)} {
			name, err := Parse(spelling)
			if err != nil || !IsText(spelling) || !name.Matches(b) || !name.MatchesKnown(knownOf(b)) || !name.MatchesSpelled(reported) || !Contains(b, spelling) {
				t.Fatalf("%q does not pick %q: %v", spelling, b, err)
			}
			if len(b) != Known && name.Matches(other) || len(b) < Known && (name.MatchesKnown(other) || name.MatchesSpelled(Short(other, 128))) {
				t.Fatalf("%q, of %q, picks %q too", spelling, b, other)
			}
		}
		if name, _ := Parse(reported); len(b) > Known && !name.Matches(b) {
			t.Fatalf("%q, from a report, does not pick %q", reported, b)
		}
		if short := Short(b, 40); utf8.RuneCountInString(short) > 40+len(cutMark)+2*digestLen {
			t.Fatalf("%q is not short", short)
		}
	}
}

func TestParseRefusesWhatIsNotBase64(t *testing.T) {
	if _, err := Parse("base64:!"); err == nil || !strings.Contains(err.Error(), "is not base64") {
		t.Error(err)
	}
	if name, err := Parse("base64:AAAAgA\r\n"); err != nil || !name.Matches("\x00\x00\x00\x80") {
		t.Errorf("without its padding: %v", err)
	}
}

func TestContains(t *testing.T) {
	for _, c := range []struct {
		b, part string
		want    bool
	}{
		{"Cart-81", "cart", true}, {"Cart-81", "82", false}, {"Cart-81", "43", false}, {"Cart-81\n", "CART", true},
		{rawUUID, "550E8400-e29b-41d4-a716-446655440000", true}, {rawUUID, "VQ6EAO", true}, {rawUUID, "e29c", false}, {rawUUID, "-", false},
		{"\x00\x00\x00\x80", "0x00000080", true}, {"\x00\x00\x00\xc8", "00000080", false}, {"\xc8", "\ufffd", false},
	} {
		if Contains(c.b, c.part) != c.want {
			t.Errorf("%q has %q: want %v", c.b, c.part, c.want)
		}
	}
}

func TestAUUIDAlsoPicksItsSixteenBytes(t *testing.T) {
	const text, raw = "550E8400-e29b-41d4-a716-446655440000", rawUUID
	name, _ := Parse(text)
	for b, want := range map[string]bool{text: true, raw: true, raw[:15] + "\x01": false, "": false} {
		if name.Matches(b) != want || name.MatchesKnown(b) != want || name.MatchesSpelled(Bytes(b)) != want {
			t.Errorf("whether it picks %q is not %v", b, want)
		}
	}
}
