package plain

import (
	"encoding/json"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"
)

// escape matches a backslash that is escaped, a surrogate pair, or one \uXXXX.
var escape = regexp.MustCompile(`\\\\|\\u[dD][89abAB][[:xdigit:]]{2}\\u[[:xdigit:]]{4}|\\u[[:xdigit:]]{4}`)

// Unescape writes out the printable characters beyond ASCII that a text has as JSON escapes, as Python's json.dumps
// leaves them. All else stays, so JSON keeps its meaning, and no control character appears.
func Unescape(text string) string {
	if !strings.Contains(text, `\u`) {
		return text
	}
	return escape.ReplaceAllStringFunc(text, func(escaped string) string {
		var char string
		_ = json.Unmarshal([]byte(`"`+escaped+`"`), &char) // each match is a valid JSON string
		if r, _ := utf8.DecodeRuneInString(char); r < utf8.RuneSelf || r == utf8.RuneError || !strconv.IsPrint(r) {
			return escaped
		}
		return char
	})
}
