package mask

import (
	"regexp"
	"slices"
	"strings"
)

// proseWords are the words that follow "basic", "bearer" or "token:" in a sentence about a credential, and are none themselves.
// It is a list, and no rule on a word's shape, because a secret may look like any word.
var proseWords = strings.Fields(`
	a access account an and are auth authentication authorization bad blank bond can cannot check checks configuration could credential credentials
	data denied details disabled does edition empty error expired failed features fields for forbidden format has header in incorrect info information
	insufficient invalid is level license malformed membership mismatch missing mode must no none not of only or package plan plans profile rate
	rejected required revoked scheme service settings signature subscription support the tier timeout token tokens too type unable unauthorized
	unexpected unknown unsupported user users validation version was
`)

// proseLabel matches a name as a sentence has it. After "=" or a quote there is a value, and a password may be any word.
var proseLabel = regexp.MustCompile(`(?i)^(?:basic|bearer|[\w-]*(?:token|secret|api[-_]?key)s?:) +$`)

// isProse reports whether what looks like a credential is a part of a sentence. before is the text ahead of its label.
func isProse(before, label, value string) bool {
	const header = "authorization"
	before = strings.TrimRight(before, ` :="'\[`)
	isInHeader := strings.EqualFold(before[max(0, len(before)-len(header)):], header)
	isPassword := strings.Contains(strings.ToLower(label), "passw")
	if isInHeader || isPassword || !proseLabel.MatchString(label) {
		return false
	}
	word := strings.TrimRight(value, ".:)")
	return word != "" && slices.Contains(proseWords, strings.ToLower(word[:1])+word[1:])
}
