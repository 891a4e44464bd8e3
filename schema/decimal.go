package schema

import (
	"bytes"
	"cmp"
	"fmt"
	"math/big"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
)

// maxDecimalDigits is the length of the largest number in maxDecimalBytes. It also bounds the zeros that are written out.
const maxDecimalDigits = 1233

var errLongDecimal = fmt.Errorf("a decimal is longer than %d bytes", maxDecimalBytes)

// decimal writes unscaled, which is in big-endian two's complement, divided by ten to the power of scale. It is
// a string, since most parsers would round a number.
func (w *writer) decimal(unscaled []byte, scale int) error {
	if len(unscaled) > maxDecimalBytes {
		return errLongDecimal
	}
	var room [24]byte
	digits, negative := bytes.CutPrefix(appendSigned(room[:0], unscaled), []byte("-"))
	w.raw(`"`)
	if negative {
		w.raw("-")
	}
	switch whole := len(digits) - scale; {
	case scale == 0:
		w.out = append(w.out, digits...)
	case scale < 0 || scale > maxDecimalDigits:
		w.out = append(w.out, digits...)
		w.raw("e")
		w.integer(-int64(scale))
	case whole > 0:
		w.out = append(w.out, digits[:whole]...)
		w.raw(".")
		w.out = append(w.out, digits[whole:]...)
	default:
		w.raw("0." + strings.Repeat("0", -whole))
		w.out = append(w.out, digits...)
	}
	w.raw(`"`)
	return nil
}

// appendSigned appends the digits of a number in big-endian two's complement.
func appendSigned(out, b []byte) []byte {
	negative := len(b) > 0 && b[0] >= 0x80
	if len(b) <= longSize {
		var n int64
		if negative {
			n = -1
		}
		for _, c := range b {
			n = n<<8 | int64(c)
		}
		return strconv.AppendInt(out, n, 10)
	}
	n := new(big.Int).SetBytes(b)
	if negative {
		n.Sub(n, powerOf256(len(b)))
	}
	return n.Append(out, 10)
}

func powerOf256(n int) *big.Int { return new(big.Int).Lsh(big.NewInt(1), uint(8*n)) }

// A decimal is unscaled divided by ten to the power of scale.
type decimal struct {
	unscaled *big.Int
	scale    int
}

// readDecimal reads a string or a number, and keeps each of its digits.
func readDecimal(v gjson.Result) (decimal, error) {
	text := v.Raw
	if v.Type == gjson.String {
		text = v.Str
	}
	if len(text) > 2*maxDecimalDigits {
		return decimal{}, errLongDecimal
	}
	number, exponent, _ := strings.Cut(strings.ToLower(text), "e")
	whole, fraction, _ := strings.Cut(number, ".")
	unscaled, ok := new(big.Int).SetString(whole+fraction, 10)
	power, err := strconv.ParseInt(cmp.Or(exponent, "0"), 10, 64)
	scale := int64(len(fraction)) - power
	if !ok || whole == "" || err != nil || scale != int64(int32(scale)) {
		return decimal{}, expected(`a decimal, such as "12.50"`)
	}
	if unscaled.BitLen() > 8*maxDecimalBytes {
		return decimal{}, errLongDecimal
	}
	return decimal{unscaled, int(scale)}, nil
}

// withScale returns the same number at another scale, or false if that would round it.
func (d decimal) withScale(scale int) (decimal, bool) {
	shift := max(scale-d.scale, d.scale-scale)
	if shift > maxDecimalDigits {
		return d, false
	}
	factor := new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(shift)), nil)
	if scale >= d.scale {
		return decimal{factor.Mul(d.unscaled, factor), scale}, true
	}
	unscaled, rest := new(big.Int).QuoRem(d.unscaled, factor, new(big.Int))
	return decimal{unscaled, scale}, rest.Sign() == 0
}

// precision is the number of digits.
func (d decimal) precision() int { return len(strings.TrimPrefix(d.unscaled.String(), "-")) }

// bytes returns unscaled in big-endian two's complement. It is as short as it can be, but has at least minSize bytes.
func (d decimal) bytes(minSize int) []byte {
	if d.unscaled.Sign() >= 0 {
		return d.unscaled.FillBytes(make([]byte, max(minSize, d.unscaled.BitLen()/8+1)))
	}
	size := max(minSize, new(big.Int).Not(d.unscaled).BitLen()/8+1)
	return new(big.Int).Add(d.unscaled, powerOf256(size)).FillBytes(make([]byte, size))
}
