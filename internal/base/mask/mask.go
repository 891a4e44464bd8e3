// Package mask takes secrets, and what a handler has repeated of a message, out of text.
package mask

import (
	"bytes"
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/base/brokerurl"
	"github.com/weir/weir/internal/base/plain"
)

// Sign stands for what is left out.
const Sign = "***"

// These are the parts of a credential in a text.
const (
	credentialName  = `[\w-]*(?:password|passwd|secret|token|api[-_]?key)[\w-]*\\?["']? *[=:] *\\?["']?(?:bearer +)?`
	credentialValue = `[^\s"'&,;\\]+`
)

var (
	word = regexp.MustCompile(`[\pL\pN]+`)

	credential      = regexp.MustCompile(`(?i)\b((?:bearer|basic) +|` + credentialName + `)` + credentialValue)
	namedCredential = regexp.MustCompile(`(?i)\b(` + credentialName + `)` + credentialValue)
)

// Status returns the start of an error that weir itself wrote for an HTTP service or a command, such as "HTTP
// 500", or else "".
func Status(text string) string {
	rest := strings.TrimPrefix(text, broker.SkippedError+", after: ")
	for _, prefix := range []string{"HTTP ", "exit status "} {
		if code, ok := strings.CutPrefix(rest, prefix); ok {
			if digits := len(code) - len(strings.TrimLeft(code, "0123456789")); digits <= 3 {
				return text[:len(text)-len(code)+digits]
			}
		}
	}
	return ""
}

// Secrets masks the logins of URLs, and values that are named as credentials. It leaves a sentence
// such as "invalid token: expired" alone.
func Secrets(text string) string {
	text = maskValues(credential, brokerurl.Redact(text))
	// In "bearer token: abc" the first pass has taken the name for a value.
	return maskValues(namedCredential, text)
}

// maskValues masks what follows the first group in each match of pattern.
func maskValues(pattern *regexp.Regexp, text string) string {
	var masked strings.Builder
	done := 0
	for _, match := range pattern.FindAllStringSubmatchIndex(text, -1) {
		start, value, end := match[0], match[3], match[1]
		if !isProse(text[:start], text[start:value], text[value:end]) {
			masked.WriteString(text[done:value] + Sign)
			done = end
		}
	}
	return masked.String() + text[done:]
}

// Message masks Secrets, and each word of an error that is also in the message's body or in a header's value.
func Message(text string, m *broker.Message) string {
	body := m.Value
	if len(m.Headers) > 0 {
		body = bytes.Clone(body)
	}
	for _, h := range m.Headers {
		body = append(append(body, ' '), h.Value...)
	}
	own := Status(text)
	text = Secrets(plain.Unescape(text[len(own):]))
	if bytes.Contains(body, []byte(`\u`)) {
		body = []byte(plain.Unescape(string(body)))
	}
	shared := map[string]bool{}
	within := map[string]bool{} // the body's words that are masked inside a longer one too
	for _, w := range word.FindAllString(text, -1) {
		shared[w] = false
	}
	for w := range bytes.FieldsFuncSeq(body, func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsNumber(r) }) {
		if _, has := shared[string(w)]; has {
			shared[string(w)] = true
		}
		if isCaseless(w) && strings.Contains(text, string(w)) {
			within[string(w)] = true
		}
	}
	// An error that was cut short may end within a word.
	whole := strings.TrimSuffix(text, "...")
	if words := word.FindAllString(whole, -1); len(words) > 0 {
		last := words[len(words)-1]
		shared[last] = shared[last] || len(last) > 3 && bytes.Contains(body, []byte(last))
	}
	longestFirst := slices.SortedFunc(maps.Keys(within), func(a, b string) int { return cmp.Or(len(b)-len(a), cmp.Compare(a, b)) })
	return own + word.ReplaceAllStringFunc(text, func(w string) string {
		if shared[w] {
			return Sign
		}
		for _, part := range longestFirst {
			w = strings.ReplaceAll(w, part, Sign)
		}
		return w
	})
}

// isCaseless reports whether a word of several letters begins in a script such as Chinese, where no space may set it apart in a sentence.
func isCaseless(word []byte) bool {
	first, size := utf8.DecodeRune(word)
	return size < len(word) && unicode.Is(unicode.Lo, first)
}

// All keeps only what weir itself has said, for an error whose message is not at hand.
func All(text string) string {
	return strings.TrimPrefix(Status(text)+": "+Sign, ": ")
}
