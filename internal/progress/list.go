package progress

import "math/bits"

// The list of unfinished offsets has two parts. Stragglers are old and far
// apart, and their gaps are Rice-coded. The recent ones are close together, and
// take a bitmap. The size of either part can only shrink when an offset leaves
// it, which is what lets HasRoom promise that a later snapshot will fit.

// A plan is how a list is to be split and coded.
type plan struct {
	sparse int // how many offsets are Rice-coded
	shift  int // the Rice parameter
	bits   int64
}

const maxShift = 62

// planFor returns the shortest plan for ascending offsets from position on.
func planFor(position int64, offsets []int64) plan {
	if len(offsets) == 0 {
		return plan{}
	}
	last := offsets[len(offsets)-1]
	best := plan{bits: last - offsets[0] + 1}
	for i, offset := range offsets {
		n := int64(i + 1)
		var bitmap int64
		if offset != last {
			bitmap = last - offsets[i+1] + 1
		}
		if bitmap >= best.bits {
			continue
		}
		skipped := offset - position + 1 - n // the sum of the gaps
		guess := bits.Len64(uint64(skipped / n))
		for shift := max(0, guess-2); shift <= min(guess, maxShift); shift++ {
			if size := n*int64(shift+1) + skipped>>shift + bitmap; size < best.bits {
				best = plan{int(n), shift, size}
			}
		}
	}
	return best
}

// A bitString is written and read from the lowest bit of each byte up.
type bitString struct {
	bytes []byte
	at    int64
}

func (b *bitString) put(set bool) {
	if b.at%8 == 0 {
		b.bytes = append(b.bytes, 0)
	}
	if set {
		b.bytes[b.at/8] |= 1 << (b.at % 8)
	}
	b.at++
}

// putUnary writes n zeros and a one.
func (b *bitString) putUnary(n int64) {
	for range n {
		b.put(false)
	}
	b.put(true)
}

func (b *bitString) left() int64 { return int64(len(b.bytes))*8 - b.at }

func (b *bitString) take() int64 {
	bit := b.bytes[b.at/8] >> (b.at % 8) & 1
	b.at++
	return int64(bit)
}

// takeUnary reads zeros up to a one, and returns their number. It fails at the end of the bits.
func (b *bitString) takeUnary() (n int64, ok bool) {
	for ; b.left() > 0; n++ {
		if b.take() == 1 {
			return n, true
		}
	}
	return 0, false
}

// putGaps writes offsets as the Rice-coded gaps between them. A bitmap is a Rice code with a shift of zero, so this
// serves both parts.
func (b *bitString) putGaps(from int64, offsets []int64, shift int) {
	for _, offset := range offsets {
		gap := offset - from
		b.putUnary(gap >> shift)
		for i := range shift {
			b.put(gap>>i&1 == 1)
		}
		from = offset + 1
	}
}

// takeGaps appends up to n offsets, and fails if one is cut or is not below limit.
func (b *bitString) takeGaps(offsets []int64, n, from, limit int64, shift int) ([]int64, bool) {
	for ; n > 0; n-- {
		high, ok := b.takeUnary()
		if !ok {
			break
		}
		if b.left() < int64(shift) || from >= limit || high > (limit-from)>>shift {
			return nil, false
		}
		gap := high << shift
		for i := range shift {
			gap |= b.take() << i
		}
		if gap >= limit-from {
			return nil, false
		}
		offsets = append(offsets, from+gap)
		from += gap + 1
	}
	return offsets, true
}
