package field

import (
	"bytes"
	"regexp"
	"strconv"
	"strings"
)

var (
	// jsonNumber has the sign, the whole part, the fraction and the exponent.
	jsonNumber = regexp.MustCompile(`^(-?)(0|[1-9]\d*)(?:\.(\d+))?(?:[eE]([+-]?\d{1,9}))?$`)

	uuid = regexp.MustCompile(`^[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}$`)
)

// maxZeros is the most zeros that a number is padded with, where it could have an exponent.
const maxZeros = 400

// Canonical returns the same bytes for all the ways in which producers spell a value: 7, 7.0 and 7e0,
// or a UUID in either case. Keys are compared in that form, and it is never shown: the handler gets a
// key as it was spelled, and so do the stores that remember ids. Two texts that fall together by chance,
// such as "1.10" and "1.1", only lose the chance to run at the same time.
func Canonical(value []byte) []byte {
	// This runs for each message, and most keys are ruled out by their bytes alone.
	switch {
	case len(value) == 36 && value[8] == '-' && bytes.ContainsAny(value, "ABCDEF") && uuid.Match(value):
		return bytes.ToLower(value)
	case !mayBeRespelledNumber(value):
		return value
	}
	parts := jsonNumber.FindStringSubmatch(string(value))
	if parts == nil {
		return value
	}
	return []byte(spellNumber(parts[1], parts[2], parts[3], parts[4]))
}

// mayBeRespelledNumber is false for a plain integer, which is its own spelling, and for what cannot be a number.
func mayBeRespelledNumber(value []byte) bool {
	plain := true
	for _, c := range value {
		switch {
		case c >= '0' && c <= '9':
		case c == '.' || c == 'e' || c == 'E' || c == '+' || c == '-':
			plain = false
		default:
			return false
		}
	}
	return !plain
}

// spellNumber returns the canonical form of a number: 1.50 becomes 15e-1, and 1.5e3 becomes 1500.
// It works on the digits, since a float64 would make one key of two long ids.
func spellNumber(sign, whole, fraction, exponent string) string {
	withTrailingZeros := strings.TrimLeft(whole+fraction, "0")
	digits := strings.TrimRight(withTrailingZeros, "0")
	if digits == "" {
		return "0"
	}
	power, _ := strconv.Atoi(exponent) // zero if there is none
	power += len(withTrailingZeros) - len(digits) - len(fraction)
	if power >= 0 && power <= maxZeros {
		return sign + digits + strings.Repeat("0", power)
	}
	return sign + digits + "e" + strconv.Itoa(power)
}
