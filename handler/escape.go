package handler

import (
	"strings"

	"golang.org/x/net/http/httpguts"
)

// A byteSet says of each byte whether it is a member.
type byteSet [256]bool

func byteSetOf(has func(c byte) bool) *byteSet {
	var set byteSet
	for c := range set {
		set[c] = has(byte(c))
	}
	return &set
}

func (set *byteSet) hasAll(s string) bool {
	for i := range len(s) {
		if !set[s[i]] {
			return false
		}
	}
	return true
}

// These are the bytes that are not percent-encoded in each kind of text.
var (
	plainInName      = byteSetOf(func(c byte) bool { return c != '%' && httpguts.IsTokenRune(rune(c)) })
	plainInValue     = byteSetOf(func(c byte) bool { return c != '%' && c >= ' ' && c <= '~' })
	plainInAttribute = byteSetOf(func(c byte) bool { return c != '%' && c > ' ' && c <= '~' && c != '"' })
	plainInVariable  = byteSetOf(func(c byte) bool { return c != '%' && c >= ' ' && c != 0x7f })
)

// escape percent-encodes each byte that is not plain.
func escape(s string, plain *byteSet) string {
	if plain.hasAll(s) {
		return s
	}
	const hex = "0123456789ABCDEF"
	var escaped []byte
	for _, c := range []byte(s) {
		if plain[c] {
			escaped = append(escaped, c)
		} else {
			escaped = append(escaped, '%', hex[c>>4], hex[c&0xf])
		}
	}
	return string(escaped)
}

// escapeValue percent-encodes what a header's value cannot carry. That includes spaces at its ends, which HTTP strips.
func escapeValue(s string) string {
	s = escape(s, plainInValue)
	if rest, ok := strings.CutPrefix(s, " "); ok {
		s = "%20" + rest
	}
	if rest, ok := strings.CutSuffix(s, " "); ok {
		s = rest + "%20"
	}
	return s
}

// escapeAttribute encodes a value as the HTTP binding of CloudEvents asks.
func escapeAttribute(s string) string { return escape(s, plainInAttribute) }
