package dlq

import (
	"strings"
	"unicode"

	"github.com/weir/weir/internal/base/mask"
	"github.com/weir/weir/internal/base/plain"
)

const maxPatternLength = 120

// errorPattern returns an error's first line, with "#" in place of the message's key and of each word that has a digit.
// So errors that differ only in their ids have one pattern. A leading status, such as "HTTP 500", and an SQLSTATE code
// are kept, because they tell different errors apart.
func errorPattern(text, key string) string {
	line, _, _ := strings.Cut(text, "\n")
	status := mask.Status(line)
	rest := plain.Cut(line[len(status):], 2*maxPatternLength)

	var pattern strings.Builder
	pattern.WriteString(status)
	for rest != "" && pattern.Len() < maxPatternLength {
		token := nextToken(rest)
		rest = rest[len(token):]
		isKey := token == key && len(key) > 2
		isNumber := strings.ContainsAny(token, "0123456789") && !strings.HasSuffix(pattern.String(), "SQLSTATE ")
		if isKey || isNumber {
			token = "#"
		}
		pattern.WriteString(token)
	}
	return plain.Cut(pattern.String(), maxPatternLength)
}

// nextToken returns the word that text starts with, or else all that comes before its first word.
func nextToken(text string) string {
	inWord := func(r rune) bool { return unicode.IsLetter(r) || unicode.IsDigit(r) || r == '-' || r == '_' }
	end := strings.IndexFunc(text, func(r rune) bool { return !inWord(r) })
	if end == 0 {
		end = strings.IndexFunc(text, inWord)
	}
	if end < 0 {
		return text
	}
	return text[:end]
}
