// Package errtext groups and matches handlers' errors, in one way for dead letters and for keys that wait.
package errtext

import (
	"strings"
	"unicode"

	"github.com/weir/weir/internal/base/mask"
	"github.com/weir/weir/internal/base/plain"
)

// MaxPattern is the most characters in a Pattern.
const MaxPattern = 120

// Pattern returns an error's first line, with "#" in place of the message's key and of each word that has a digit.
// So errors that differ only in their ids have one pattern. A leading status, such as "HTTP 500", and an SQLSTATE code
// are kept, because they tell different errors apart.
func Pattern(text, key string) string {
	line, _, _ := strings.Cut(text, "\n")
	status := mask.Status(line)
	rest := plain.Cut(line[len(status):], 2*MaxPattern)

	var pattern strings.Builder
	pattern.WriteString(status)
	for rest != "" && pattern.Len() < MaxPattern {
		token := nextToken(rest)
		rest = rest[len(token):]
		isKey := token == key && len(key) > 2
		isNumber := strings.ContainsAny(token, "0123456789") && !strings.HasSuffix(pattern.String(), "SQLSTATE ")
		if isKey || isNumber {
			token = "#"
		}
		pattern.WriteString(token)
	}
	return plain.Cut(pattern.String(), MaxPattern)
}

// Matches reports whether the error of a message with this key has the text want, in any letter case. It also
// accepts text that was copied from a listing, where "#" stands for a number and "..." ends a long line.
func Matches(text, key, want string) bool {
	want = strings.ToLower(strings.TrimSuffix(want, "..."))
	if strings.Contains(strings.ToLower(text), want) {
		return true
	}
	return strings.Contains(want, "#") && strings.Contains(strings.ToLower(Pattern(text, key)), want)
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
