// Package errtext shows, groups and matches handlers' errors, in one way for dead letters and for keys that wait.
package errtext

import (
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/weir/weir/internal/base/mask"
	"github.com/weir/weir/internal/base/plain"
)

// MaxPattern is the most characters in a Pattern.
const MaxPattern = 120

// unspaced are the scripts in which no space sets a number or an id apart from the words around it.
var unspaced = []*unicode.RangeTable{
	unicode.Han, unicode.Hiragana, unicode.Katakana, unicode.Hangul, unicode.Thai, unicode.Lao, unicode.Khmer, unicode.Myanmar, unicode.Tibetan,
	{R16: []unicode.Range16{{Lo: 'ー', Hi: 'ー', Stride: 1}}}, // Japanese's long vowel, which Unicode gives to no script
}

var (
	// exceptionName matches a class that begins an error, such as S3Error or psycopg2.errors.UniqueViolation.
	exceptionName = regexp.MustCompile(`^(?:: )?(?:(?:[a-z]\w*\.)+[A-Z][a-z][\w$]*|[A-Z]\w*(?:Error|Exception))(?::|$)`)

	namePart = regexp.MustCompile(`[^-_]+[-_]*|[-_]+`)
	nameWord = regexp.MustCompile(`^(?:[A-Z]?[a-z]{2,}|[A-Z]{2,})[-_]*$`)
)

// Pattern returns an error's Line, with "#" in place of the message's key and of each number or id.
// So errors that differ only in their ids have one pattern. A leading status, such as "HTTP 500", the name
// of an exception and an SQLSTATE code are kept, because they tell different errors apart.
func Pattern(text, key string) string {
	line := Line(text)
	kept := mask.Status(line)
	kept += exceptionName.FindString(line[len(kept):])
	rest := plain.Cut(line[len(kept):], 4*MaxPattern)

	var pattern strings.Builder
	pattern.WriteString(kept)
	for rest != "" {
		if startsWithKey(rest, key) {
			pattern.WriteString("#")
			rest = rest[len(key):]
			continue
		}
		token := nextToken(rest)
		rest = rest[len(token):]
		if strings.ContainsFunc(token, unicode.IsDigit) && !strings.HasSuffix(pattern.String(), "SQLSTATE ") {
			token = withoutIDs(token)
		}
		pattern.WriteString(token)
	}
	return plain.Cut(pattern.String(), MaxPattern)
}

// Matches reports whether the error of a message with this key has the text want, in any letter case. It also
// accepts text that was copied from a listing, where "#" stands for a number and "..." ends a long line.
func Matches(text, key, want string) bool {
	want = strings.ToLower(strings.TrimSuffix(want, "..."))
	has := func(text string) bool { return strings.Contains(strings.ToLower(text), want) }
	return has(text) || has(plain.Unescape(text)) || has(Line(text)) || strings.Contains(want, "#") && has(Pattern(text, key))
}

// startsWithKey reports whether text starts with key, and not only with a longer word. A very short key could be anything.
func startsWithKey(text, key string) bool {
	after, ok := strings.CutPrefix(text, key)
	if !ok || len(key) <= 2 || utf8.RuneCountInString(key) < 2 {
		return false
	}
	last, _ := utf8.DecodeLastRuneInString(key)
	next, _ := utf8.DecodeRuneInString(after)
	return !isInWord(last) || !isInWord(next)
}

// nextToken returns the word that text starts with, or else its first character.
func nextToken(text string) string {
	end := strings.IndexFunc(text, func(r rune) bool { return !isInWord(r) })
	if end == 0 {
		_, end = utf8.DecodeRuneInString(text)
	}
	if end < 0 {
		return text
	}
	return text[:end]
}

func isInWord(r rune) bool {
	isLetter := unicode.IsLetter(r) && (r < utf8.RuneSelf || !unicode.In(r, unspaced...))
	return isLetter || unicode.IsDigit(r) || r == '-' || r == '_'
}

// withoutIDs returns "#" for a token that has a digit. One that joins several words, such as card_expired_402, keeps them.
func withoutIDs(token string) string {
	if strings.Count(token, "-")+strings.Count(token, "_") < 2 {
		return "#"
	}
	var pattern string
	words := 0
	for _, part := range namePart.FindAllString(token, -1) {
		if isWord(part) {
			pattern += part
			words++
			continue
		}
		separator := part[len(strings.TrimRight(part, "-_")):]
		if before := strings.TrimRight(pattern, "-_"); strings.HasSuffix(before, "#") { // The parts of one id are one "#".
			pattern = before + separator
		} else {
			pattern += "#" + separator
		}
	}
	if words < 2 {
		return "#"
	}
	return pattern
}

// isWord reports whether a part of a name reads like a word: it has a vowel, and is not hexadecimal.
func isWord(part string) bool {
	lower := strings.ToLower(part)
	return nameWord.MatchString(part) && strings.ContainsAny(lower, "aeiouy") && strings.Trim(lower, "abcdef-_") != ""
}
